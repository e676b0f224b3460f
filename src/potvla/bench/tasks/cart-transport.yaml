task_id: cart-transport
instruction: Push the cart to the desk, and put the chip box from it on the desk.
objects:
  cart: {query: cart}
  box: {query: chip box}
  desk: {query: desk}
subtasks:
  - name: take the cart
    type: pick
    roles: {target: cart}
    goals: [{kind: grasped, args: [target], hand: both, stable: 2}]
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve}
  - name: push the cart
    type: push
    roles: {target: cart, destination: desk}
    preconditions: [{kind: grasped, args: [target], hand: both}]
    goals: [{kind: gap, args: [target, destination], value: 0.15}, {kind: released, args: [target]}]
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: take the box
    type: pick
    roles: {target: box}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: go to the desk
    type: approach
    roles: {target: desk, reference: cart}
    preconditions: [{kind: grasped, args: [box]}]
    goals: [{kind: near_hand, args: [target], value: 0.31, stable: 5}]
    timeout_s: 20
    retries: 3
    on_failure: {timeout: retry, object_not_visible: continue}  # the policy turns to find it
  - name: put the box down
    type: place
    roles: {target: box, support: desk}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
