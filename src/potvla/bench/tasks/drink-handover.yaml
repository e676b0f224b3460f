task_id: drink-handover
instruction: Hand the bottle to the person.
objects:
  bottle: {query: bottle}
  hand: {query: person's hand}
  table: {query: table}
subtasks:
  - name: take the bottle
    type: pick
    roles: {target: bottle}
    timeout_s: 12
    retries: 3
    on_failure: &handlers {timeout: reobserve}
  - name: hand it over
    type: handover
    roles: {target: bottle, handover_partner: hand}
    goals:
      - {kind: near_partner, args: [target, handover_partner], value: 0.04, stable: 5}
      - {kind: released, args: [target]}
      - {kind: above, args: [target, table]}  # not merely standing between the open fingers
      - {kind: upright, args: [target], value: 2}  # a bottle that leans by about 15 degrees is stouter than this
    timeout_s: 12
    retries: 3
    on_failure: *handlers
