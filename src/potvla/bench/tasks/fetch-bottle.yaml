task_id: fetch-bottle
instruction: Fetch the bottle from the counter and stand it on the desk.
objects:
  counter: {query: counter}
  bottle: {query: bottle}
  desk: {query: desk}
subtasks:
  - name: go to the counter
    type: approach
    roles: {target: counter}
    goals: [{kind: near_hand, args: [target], value: 0.32}]
    timeout_s: 20
    retries: 3
    on_failure: {timeout: retry, object_not_visible: continue}  # the policy turns to find it
  - name: take the bottle
    type: pick
    roles: {target: bottle}
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve}
  - name: go to the desk
    type: approach
    roles: {target: desk, reference: counter}
    preconditions: [{kind: grasped, args: [bottle]}]
    goals: [{kind: near_hand, args: [target], value: 0.32}]
    timeout_s: 20
    retries: 3
    on_failure: {timeout: retry, object_not_visible: continue}  # the policy turns to find it
  - name: put the bottle down
    type: place
    roles: {target: bottle, support: desk}
    goals: [{kind: supported, args: [target, support]}, {kind: upright, args: [target]}]
    timeout_s: 12
    retries: 3
    on_failure: *handlers
