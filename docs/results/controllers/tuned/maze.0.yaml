constants:
  apex:
    value: 0.7113
    range: [0.66, 0.88]
    description: The x at which the U-turn peaks.
  c1:
    value: 0.5752
    range: [0.54, 0.66]
    description: Distance from the centre line when passing the first corner.
  c2:
    value: 0.5764
    range: [0.55, 0.66]
    description: The x when passing the second corner.
  lmin:
    value: 0.0456
    range: [0.02, 0.08]
    description: Shortest look-ahead just before entering the goal.
variables:
  x: {value: 'state[4]', description: Of the ball.}
  y: {value: 'state[5]', description: Of the ball.}
  x_speed: {value: 'state[6]', description: In metres a second.}
  y_speed: {value: 'state[7]', description: In metres a second.}
  goal_x: {value: 'state[2]', description: Of the goal.}
  goal_y: {value: 'state[3]', description: Of the goal.}
  g:
    value: sign(goal_y) if abs(goal_y) > 0.5 else (-1 if y > 0 else 1)
    description: Direction of travel along y.
    range: [-1.0, 1.0]
  u:
    value: g*y
    description: Position along that direction.
    range: [-0.207, 1.419]
  vu:
    value: g*y_speed
    description: Speed along that direction.
    range: [-1.0, 5.09]
  xa:
    value: apex if goal_x < 0.5 else goal_x+0.15
    description: The x at which the ball should stop moving right.
    range: [0.74, 1.005]
  vp:
    value: min(5.2, sqrt(23.8*max(xa-x, 0)+x_speed**2/2))
    description: Peak x speed on the way there.
    range: [0.0, 5.2]
  tx:
    value: max(max(0.57-x, 0)/5.2, (2*vp-x_speed)/23.8+(xa-x-(vp**2-x_speed**2/2)/23.8)/5.2-sqrt((xa-0.57)/11.9))
    description: Time to the first corner.
    range: [0.0, 0.425]
  tu:
    value: (sqrt(vu**2+47.6*max(0.55-u, 0))-vu)/23.8 if vu**2+47.6*(0.55-u) < 27 else max(0.55-u, 
      0)/5.2+(5.2-vu)**2/247.5
    description: Time to the second corner.
    range: [0.0, 0.2491]
  cut:
    value: clip(-1+40*(c2-x-x_speed*tu+11.9*tu**2), -1, 1)
    description: The x force that grazes the second corner.
    range: [-1.0, 1.0]
  dist:
    value: sqrt((goal_x-x)**2+(goal_y-y)**2)
    description: Distance to the goal.
    range: [0.13, 1.43]
  lead:
    value: 0.12 if dist < 0.45 else clip((dist-0.45)/4, lmin, 0.1)
    description: Look-ahead for homing.
    range: [0.045, 0.12]
situations:
  first corner:
    description: Run to the apex and time the y thrust to graze the first corner.
    when: u < -0.5 and x < 0.57
    action: ['max(clip(25*(xa-0.03-x-x_speed*abs(x_speed)/47.6), -1, 1), cut if goal_x < 0.5 else -1)', 'g*clip(1+40*(-c1-u-vu*tx-11.9*tx**2+max(vu+23.8*tx-5.2,
          0)**2/47.6), -1, 1)']
  second corner:
    description: Cross at full thrust and time the leftward thrust to graze the second corner.
    when: u < 0.55 and goal_x < 0.5 and dist > 0.45
    action: [cut, g]
  home:
    description: Drive into the goal circle, then brake and hold.
    when: otherwise
    action: ['clip(20*(goal_x-x-lead*x_speed), -1, 1)', 'clip(20*(goal_y-y-lead*y_speed), -1, 1)']
fused_inputs: [g, u, vu, xa, vp, tx, tu, cut, dist, lead]
