observation: {kind: vector, size: 8}
variables:
  x: {value: "state[0]", range: [-1, 1], description: "From the pad's centre; positive is right. The flags are at -0.2 and 0.2."}
  height: {value: "state[1]", range: [-0.3, 1.5], description: "Above the pad. The lander starts at 1.4."}
  x_velocity: {value: "state[2]", range: [-2, 2], description: "Positive is to the right."}
  y_velocity: {value: "state[3]", range: [-2, 1], description: "Positive is upwards."}
  angle: {value: "state[4]", range: [-3.1, 3.1], description: "From upright, in radians; positive tilts left."}
  spin: {value: "state[5]", range: [-5, 5], description: "Positive is anticlockwise."}
  legs_down: {value: "state[6] + state[7]", range: [0, 2], description: "How many legs touch the ground."}
situations:
  on the ground:
    description: At least one leg touches the ground.
    when: legs_down > 0
  low:
    description: The lander is in the air, just above the ground.
    when: height < 0.3
  descending:
    description: The lander is about halfway between its start and the ground.
    when: height < 0.9
  high:
    description: The lander is near the top of the screen.
    when: otherwise
