task_id: chip-box-to-basket
instruction: Put the chip box in the basket.
objects:
  box: {query: chip box}
  basket: {query: basket}
subtasks:
  - name: take the box
    type: pick
    roles: {target: box}
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve}
  - name: put the box in
    type: place
    roles: {target: box, destination: basket}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
