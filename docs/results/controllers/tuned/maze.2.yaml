constants:
  kd:
    value: 0.085
    range: [0.05, 0.13]
    description: Braking time at the goal in seconds.
  apex:
    value: 0.82
    range: [0.65, 1.1]
    description: Target x when leaving the wrong corridor.
  gate1:
    value: 0.62
    range: [0.5, 0.78]
    description: Absolute y at which to pass the first corner.
  gate2:
    value: 0.61
    range: [0.5, 0.75]
    description: The x at which to pass the second corner.
  slow:
    value: 1.1
    range: [0.85, 1.4]
    description: Factor on the estimated time to the first corner.
  runup:
    value: 10.5
    range: [5.0, 13.0]
    description: Half the acceleration assumed for the run-ups.
variables:
  x: {value: 'state[4]', description: Of the ball.}
  y: {value: 'state[5]', description: Of the ball.}
  x_speed: {value: 'state[6]', description: In metres a second.}
  y_speed: {value: 'state[7]', description: In metres a second.}
  goal_x: {value: 'state[2]', description: Of the goal.}
  goal_y: {value: 'state[3]', description: Of the goal.}
  g:
    value: sign(goal_y) if abs(goal_y) > 0.5 else (-1 if y > 0 else 1)
    description: Direction of travel along y towards the goal's side.
    range: [-1.0, 1.0]
  u:
    value: g*y
    description: Position along that direction.
    range: [-0.08, 1.41]
  vu:
    value: g*y_speed
    description: Speed along that direction.
    range: [-1.91, 5.23]
  d1:
    value: max(0.56 - x, 0)
    description: Distance along x to the first corner.
    range: [0.0, 1.97]
  d2:
    value: max(0.55 - u, 0)
    description: Distance along y to the second corner.
    range: [0.0, 0.63]
  t1:
    value: slow*max((sqrt(x_speed**2 + 47*d1) - x_speed)/23.5, d1/5)
    description: Time to the first corner.
    range: [0.0, 0.673]
  t2:
    value: max((sqrt(vu**2 + 47*d2) - vu)/23.5, d2/5)
    description: Time to the second corner.
    range: [0.0, 0.227]
situations:
  first corner:
    description: Run right and time the y run-up to just clear the first corner.
    when: u < -0.5 and x < 0.55
    action: ['clip(20*((apex if goal_x < 0.5 else goal_x + 0.1) - x - 0.09*x_speed), -1, 1)', 'g*clip(1 + 25*(-gate1 - u -
          vu*t1 - runup*t1**2), -1 if u > -1.2 else -0.1, 1)']
  second corner:
    description: Cross at full force and time the leftward run-up to just clear the second corner.
    when: goal_x < 0.5 and u < 0.54
    action: ['clip(-1 + 25*(gate2 - x - x_speed*t2 + runup*t2**2), -1, 1)', g]
  home:
    description: Drive to the goal and hold there.
    when: otherwise
    action: ['clip(20*(goal_x - x - kd*x_speed), -1, 1)', 'clip(20*(goal_y - y - kd*y_speed), -1, 1)']
fused_inputs: [g, u, vu, d1, d2, t1, t2]
