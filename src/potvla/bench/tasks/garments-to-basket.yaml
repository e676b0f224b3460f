task_id: garments-to-basket
instruction: Put both garments in the laundry basket.
objects:
  garment_1: {query: garment, soft: true}
  garment_2: {query: garment, soft: true}
  basket: {query: laundry basket}
subtasks:
  - name: take garment 1
    type: pick
    roles: {target: garment_1}
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve, ambiguous_identity: reground}  # either will do
  - name: put garment 1 in
    type: place
    roles: {target: garment_1, destination: basket}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: take garment 2
    type: pick
    roles: {target: garment_2}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
  - name: put garment 2 in
    type: place
    roles: {target: garment_2, destination: basket, reference: garment_1}
    timeout_s: 12
    retries: 3
    on_failure: *handlers
