task_id: place-basket
instruction: Move the basket from the counter to the desk.
objects:
  counter: {query: counter}
  basket: {query: hamper}
  desk: {query: desk}
subtasks:
  - name: lift the basket
    type: pick
    roles: {target: basket}
    goals: [{kind: grasped, args: [target], hand: both, value: 0.025, stable: 2}]
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve}
  - name: go to the desk
    type: approach
    roles: {target: desk, reference: counter}
    preconditions: [{kind: grasped, args: [basket], hand: both}]
    timeout_s: 20
    retries: 3
    on_failure: {timeout: retry, object_not_visible: continue}  # the policy turns to find it
  - name: put the basket down
    type: place
    roles: {target: basket, support: desk}
    preconditions: [{kind: grasped, args: [target], hand: both}]
    timeout_s: 12
    retries: 3
    on_failure: *handlers
