task_id: stack-cups
instruction: Nest the three cups in one stack.
objects:
  cup_1: {query: cup}
  cup_2: {query: cup}
  cup_3: {query: cup}
subtasks:
  - name: take cup 1
    type: pick
    roles: {target: cup_1}
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve, ambiguous_identity: reground}  # either will do
  - name: nest cup 1
    type: place
    roles: {target: cup_1, destination: cup_2}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: take cup 3
    type: pick
    roles: {target: cup_3}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: nest cup 3
    type: place
    roles: {target: cup_3, destination: cup_1}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
