observation: {kind: vector, size: 2}
variables:
  position: {value: "state[0]", range: [-1.2, 0.6], description: "The valley's floor is at -0.52, the flag at 0.5."}
  velocity: {value: "state[1]", range: [-0.07, 0.07], description: "Positive is to the right."}
situations:
  climbing the left slope:
    description: The car is left of the valley's floor and moving away from the flag.
    when: position < -0.52 and velocity < 0
  descending the left slope:
    description: The car is left of the valley's floor and rolling towards the flag.
    when: position < -0.52 and velocity >= 0
  climbing the right slope:
    description: The car is right of the valley's floor and moving towards the flag.
    when: position >= -0.52 and velocity >= 0
  descending the right slope:
    description: The car is right of the valley's floor and rolling away from the flag.
    when: position >= -0.52 and velocity < 0
