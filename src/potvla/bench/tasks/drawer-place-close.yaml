task_id: drawer-place-close
instruction: Open the drawer, put the ball in it, and shut it.
objects:
  ball: {query: tennis ball}
  cabinet: {query: cabinet}
  drawer: {query: drawer}
  handle: {query: drawer handle}
subtasks:
  - name: open the drawer
    type: open
    roles: {target: handle, reference: cabinet}
    goals: [{kind: gap, args: [target, reference], op: ">=", value: 0.2}, {kind: released, args: [target]}]
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve}
  - name: take the ball
    type: pick
    roles: {target: ball}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: put the ball in
    type: place
    roles: {target: ball, destination: drawer}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: shut the drawer
    type: close
    roles: {target: handle, reference: cabinet}
    preconditions: [{kind: contained, args: [ball, drawer], stable: 1}]
    goals: [{kind: gap, args: [target, reference], value: 0.097}, {kind: released, args: [target]}]  # shut, it is 0.077
    timeout_s: 12
    retries: 3
    on_failure: *handlers
