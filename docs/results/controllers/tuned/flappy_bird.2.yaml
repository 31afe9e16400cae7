constants:
  margin:
    value: 3.5
    range: [0.5, 14.0]
    description: Clearance above the gap's bottom, in pixels.
variables:
  first_x: {value: 'state[0]', description: 'The left edge of the leftmost pipe, which the bird may have passed already.'}
  first_bottom: {value: 'state[2]', description: The y of the bottom of its gap.}
  second_bottom: {value: 'state[5]', description: The y of the bottom of its gap.}
  y: {value: 'state[9]', description: Of the bird's top edge.}
  fall_speed: {value: 'state[10]', description: Of the bird. Positive is downwards.}
  gap_floor:
    value: min(second_bottom if first_x < 0.0345 else first_bottom, 0.53)
    description: Bottom of the gap that matters now.
    range: [0.391, 0.527]
  next_belly:
    value: 512*y + 24 + min(10*fall_speed + 1, 10)
    description: The bird's bottom edge after one step without a flap, in pixels.
    range: [36.0, 407.0]
situations:
  bounce:
    description: Flap when the bird is about to sink below the safety line.
    when: next_belly > 512*gap_floor - margin
    action: ['1']
  fall:
    description: Otherwise let the bird fall.
    when: otherwise
    action: ['0']
fused_inputs: [gap_floor, next_belly]
