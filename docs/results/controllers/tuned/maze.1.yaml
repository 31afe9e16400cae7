constants:
  brake:
    value: 8.22
    range: [6.0, 10.0]
    description: Coefficient of the square-root braking curve at the goal.
  apex:
    value: 0.824
    range: [0.68, 1.15]
    description: The x at the apex of the turn.
  lead_in:
    value: 0.1141
    range: [0.03, 0.2]
    description: Look-ahead in seconds for starting the turn.
  lead_out:
    value: 0.1156
    range: [0.03, 0.22]
    description: Look-ahead in seconds for leaving the turn.
  lane:
    value: 0.777
    range: [0.62, 1.1]
    description: The |y| held before the turn.
variables:
  x: {value: 'state[4]', description: Of the ball.}
  y: {value: 'state[5]', description: Of the ball.}
  x_speed: {value: 'state[6]', description: In metres a second.}
  y_speed: {value: 'state[7]', description: In metres a second.}
  goal_x: {value: 'state[2]', description: Of the goal.}
  goal_y: {value: 'state[3]', description: Of the goal.}
  s:
    value: 1 if goal_y > y else -1
    description: Vertical direction of travel.
    range: [-1.0, 1.0]
  dx:
    value: goal_x - x
    description: Offset to the goal along x.
    range: [-1.5, 0.94]
  dy:
    value: goal_y - y
    description: Offset to the goal along y.
    range: [-0.48, 2.14]
  goal_ax:
    value: clip(3*(brake*dx/sqrt(abs(dx) + 0.03) - x_speed), -1, 1)
    description: Force along x towards the goal.
    range: [-1.0, 1.0]
  goal_ay:
    value: clip(3*(brake*dy/sqrt(abs(dy) + 0.03) - y_speed), -1, 1)
    description: Force along y towards the goal.
    range: [-1.0, 1.0]
  turn_ax:
    value: goal_ax if goal_x > 0.5 else clip(3*(6.9*(apex - x)/sqrt(abs(apex - x) + 0.02) - x_speed), -1, 1)
    description: Force along x towards the apex.
    range: [-1.0, 1.0]
situations:
  straight:
    description: Accelerate along the starting corridor.
    when: s*y < -0.5 and s*goal_y > -0.5 and x + lead_in*max(x_speed, 0) < 0.57
    action: [turn_ax, 'clip(15*(-s*lane - y) - 1.2*y_speed, -1, 1)']
  turn:
    description: Swing through the apex of the turn.
    when: s*goal_y > 0.5 and goal_x < 0.5 and s*y + lead_out*max(s*y_speed, 0) < 0.5
    action: [turn_ax, goal_ay]
  home:
    description: Follow the braking curve to the goal.
    when: otherwise
    action: [goal_ax, goal_ay]
fused_inputs: [s, dx, dy, goal_ax, goal_ay, turn_ax]
