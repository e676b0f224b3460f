task_id: place-coffee
instruction: Take the coffee to the desk and stand it on the tray.
objects:
  counter: {query: counter}
  coffee: {query: cup of coffee}
  desk: {query: desk}
  tray: {query: tray}
subtasks:
  - name: take the coffee
    type: pick
    roles: {target: coffee}
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve}
  - name: go to the desk
    type: approach
    roles: {target: desk, reference: counter}
    preconditions: [{kind: grasped, args: [coffee]}]
    goals: [{kind: near_hand, args: [target], value: 0.32}]
    timeout_s: 20
    retries: 3
    on_failure: {timeout: retry, object_not_visible: continue}  # the policy turns to find it
  - name: put the coffee down
    type: place
    roles: {target: coffee, support: tray}
    goals: [{kind: supported, args: [target, support]}, {kind: upright, args: [target]}]
    timeout_s: 12
    retries: 3
    on_failure: *handlers
