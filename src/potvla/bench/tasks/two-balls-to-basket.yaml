task_id: two-balls-to-basket
instruction: Put both balls in the basket.
objects:
  ball_1: {query: tennis ball}
  ball_2: {query: tennis ball}
  basket: {query: basket}
subtasks:
  - name: take ball 1
    type: pick
    roles: {target: ball_1}
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve, ambiguous_identity: reground}  # either will do
  - name: put ball 1 in
    type: place
    roles: {target: ball_1, destination: basket}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: take ball 2
    type: pick
    roles: {target: ball_2}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: put ball 2 in
    type: place
    roles: {target: ball_2, destination: basket, reference: ball_1}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
