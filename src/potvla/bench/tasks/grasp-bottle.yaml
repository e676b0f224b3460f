task_id: grasp-bottle
instruction: Go to the counter and pick up the bottle.
objects:
  counter: {query: counter}
  bottle: {query: bottle}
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
