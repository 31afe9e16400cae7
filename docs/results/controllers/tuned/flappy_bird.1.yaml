constants:
  margin:
    value: 1.5
    range: [0.5, 6.0]
    description: Pixels kept above the floor of the gap.
  headroom:
    value: 46.5
    range: [45.5, 52.0]
    description: Pixels below the top of the gap needed for an early flap, which rises 45 pixels.
variables:
  first_x: {value: 'state[0]', description: 'The left edge of the leftmost pipe, which the bird may have passed already.'}
  first_top: {value: 'state[1]', description: The y of the top of its gap.}
  first_bottom: {value: 'state[2]', description: The y of the bottom of its gap.}
  second_bottom: {value: 'state[5]', description: The y of the bottom of its gap.}
  y: {value: 'state[9]', description: Of the bird's top edge.}
  fall_speed: {value: 'state[10]', description: Of the bird. Positive is downwards.}
  steps_left:
    value: (first_x * 288 - 5.9) // 4
    description: Further steps in which the first pipe can still be hit.
    range: [-15.0, 70.0]
  gap_floor:
    value: 512 * (first_bottom if steps_left >= 1 else second_bottom)
    description: Bottom of the gap to fly through, in pixels.
    range: [200.0, 270.0]
  room:
    value: gap_floor - 24 - margin - 512 * y
    description: Pixels the bird may still fall.
    range: [-178.0, 128.0]
  speed:
    value: 10 * fall_speed
    description: Fall speed in pixels per step.
    range: [-9.0, 10.0]
  capped:
    value: max(0, speed + steps_left - 10)
    description: Steps before the exit in which the speed limit applies.
    range: [0.0, 51.0]
  exit_drop:
    value: steps_left * speed + steps_left * (steps_left + 1) / 2 - capped * (capped + 1) / 2
    description: Pixels fallen by the pipe's exit without a flap.
    range: [-40.0, 560.0]
situations:
  Floor:
    description: Flap when the next step would go below the floor of the gap.
    when: min(speed + 1, 10) > room
    action: ['1']
  Early flap:
    description: If another flap is needed before the exit, take it as soon as there is headroom.
    when: steps_left >= 3 and steps_left <= 20 and exit_drop > room and 512 * (y - first_top) > headroom
    action: ['1']
  Glide:
    description: Let the bird fall.
    when: otherwise
    action: ['0']
fused_inputs: [steps_left, gap_floor, room, speed, capped, exit_drop]
