task_id: tabletop-sorting
instruction: Sort the balls into the basket and the cans into the bin.
objects:
  ball_1: {query: tennis ball}
  ball_2: {query: tennis ball}
  can_1: {query: can}
  can_2: {query: can}
  basket: {query: basket}
  bin: {query: bin}
subtasks:
  - name: take can 1
    type: pick
    roles: {target: can_1}
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve, ambiguous_identity: reground}  # either will do
  - name: put can 1 in
    type: place
    roles: {target: can_1, destination: bin}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: take can 2
    type: pick
    roles: {target: can_2}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: put can 2 in
    type: place
    roles: {target: can_2, destination: bin, reference: can_1}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: take ball 1
    type: pick
    roles: {target: ball_1}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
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
