constants:
  margin:
    value: 1.5
    range: [0.3, 6.0]
    description: Clearance above the lower pipe, in pixels.
  headroom:
    value: 45.5
    range: [45.1, 51.0]
    description: Pixels below the gap's top needed for an early flap, which rises 45.
  big_drop:
    value: 35.0
    range: [15.0, 55.0]
    description: Drop to the next gap, in pixels, above which the exit is planned.
variables:
  first_x: {value: 'state[0]', description: 'The left edge of the leftmost pipe, which the bird may have passed already.'}
  first_top: {value: 'state[1]', description: The y of the top of its gap.}
  first_bottom: {value: 'state[2]', description: The y of the bottom of its gap.}
  second_top: {value: 'state[4]', description: The y of the top of its gap.}
  second_bottom: {value: 'state[5]', description: The y of the bottom of its gap.}
  y: {value: 'state[9]', description: Of the bird's top edge.}
  fall_speed: {value: 'state[10]', description: Of the bird. Positive is downwards.}
  py:
    value: y * 512
    description: The bird's top edge in pixels.
    range: [31.0, 373.0]
  v:
    value: fall_speed * 10
    description: Fall speed in pixels per step.
    range: [-9.0, 10.0]
  floor_y:
    value: (first_bottom if first_x > 0.035 else second_bottom) * 512 - 24 - margin
    description: Lowest safe position in the gap that matters now.
    range: [174.0, 244.0]
  n:
    value: (first_x * 288 - 5.9) // 4
    description: Steps to the last position that overlaps the first pipe.
    range: [-15.0, 70.0]
  k:
    value: max(0, min(10 - v, n))
    description: How many of those steps the bird accelerates for if it coasts.
    range: [0.0, 19.0]
  coast_exit:
    value: py + k * v + k * (k + 1) / 2 + 10 * (n - k)
    description: Position at the pipe's exit with no more flaps.
    range: [-100.0, 770.0]
  flap_exit:
    value: py + (n * (n - 1) / 2 - 9 * n if n <= 20 else 10 * (n - 19))
    description: Position at the pipe's exit after one flap now.
    range: [80.0, 750.0]
situations:
  bounce:
    description: Flap when one more step of falling would go below the safe floor.
    when: py + min(v + 1, 10) > floor_y
    action: ['1']
  early last flap:
    description: Before a much lower gap, flap now if one more flap is needed and this one safely carries the bird out 
      of the pipe.
    when: (second_top - first_top) * 512 > big_drop and n >= 5 and n <= 22 and coast_exit > floor_y and flap_exit <= 
      floor_y and py - first_top * 512 > headroom
    action: ['1']
  fall:
    description: Let the bird fall.
    when: otherwise
    action: ['0']
fused_inputs: [py, v, floor_y, n, k, coast_exit, flap_exit]
