constants:
  tscale:
    value: 0.949
    range: [0.85, 1.15]
    description: Scale of the arrival time.
  pull:
    value: 0.79
    range: [0.6, 1.1]
    description: Weight of the halfway gradient.
  pullnow:
    value: 0.147
    range: [0.05, 0.35]
    description: Weight of the present gradient.
  tmin:
    value: 4.72
    range: [4.0, 8.0]
    description: Shortest horizon in steps.
variables:
  cos_shoulder: {value: 'state[0]', description: The cosine of the first link's angle.}
  cos_elbow: {value: 'state[1]', description: The cosine of the second link's angle to the first.}
  sin_shoulder: {value: 'state[2]', description: The sine of the first link's angle.}
  sin_elbow: {value: 'state[3]', description: The sine of the second link's angle to the first.}
  target_x: {value: 'state[4]', description: In metres from the shoulder.}
  target_y: {value: 'state[5]', description: In metres from the shoulder.}
  shoulder_speed: {value: 'state[6]', description: In radians a second.}
  elbow_speed: {value: 'state[7]', description: In radians a second.}
  miss_x: {value: 'state[8]', description: The fingertip's x less the target's.}
  miss_y: {value: 'state[9]', description: The fingertip's y less the target's.}
  c2:
    value: clip((target_x**2 + target_y**2 - 0.0221) / 0.022, -0.988, 0.9999)
    description: Cosine of the goal elbow angle.
    range: [-0.92, 0.81]
  e1:
    value: (atan2(target_y, target_x) - (1 if target_y >= 0 else -1) * atan2(0.11 * sqrt(1 - c2**2), 0.1 + 0.11 * c2) - 
      atan2(sin_shoulder, cos_shoulder) + 5 * pi) % (2 * pi) - pi
    description: Shoulder angle to go.
    range: [-3.14, 3.08]
  e2:
    value: (1 if target_y >= 0 else -1) * (atan2(sqrt(1 - c2**2), c2) + 1.5 - (atan2((1 if target_y >= 0 else -1) * 
      sin_elbow, cos_elbow) + 1.5 + 2 * pi) % (2 * pi))
    description: Elbow angle to go.
    range: [-4.2, 4.11]
  t0:
    value: 0.01 + tscale * (22500 * (e1**2 + e2**2) / sqrt(0.00000001 + max(0, (0.0221 + 0.022 * c2) * e1**2 + 0.0121 * 
      e2**2 + 1.7 * (0.0121 + 0.011 * c2) * e1 * e2)))**0.25
    description: Optimal arrival time from rest, in steps.
    range: [14.4, 35.4]
  tgo:
    value: (tmin**4 + (t0 / (1 + 0.4 * max(0, t0 * (e1 * shoulder_speed + e2 * elbow_speed) / (150 * (e1**2 + e2**2) + 
      0.0001))**1.5))**4)**0.25
    description: Arrival time at the present speed.
    range: [5.6, 34.7]
  a1:
    value: atan2(sin_shoulder, cos_shoulder) + (0.455 + 0.18 * min(1, tgo / t0)**4) * e1 + 0.00264 * tgo * 
      shoulder_speed
    description: Halfway angle of the first link.
    range: [-5.76, 4.69]
  a2:
    value: a1 + atan2(sin_elbow, cos_elbow) + (0.455 + 0.18 * min(1, tgo / t0)**4) * e2 + 0.00264 * tgo * elbow_speed
    description: Halfway absolute angle of the second link.
    range: [-5.7, 9.1]
  mx:
    value: 0.1 * cos(a1) + 0.11 * cos(a2) - target_x
    description: Halfway miss in x.
    range: [-0.137, 0.267]
  my:
    value: 0.1 * sin(a1) + 0.11 * sin(a2) - target_y
    description: Halfway miss in y.
    range: [-0.234, 0.333]
  g:
    value: pull * tgo * (tgo - 2.5) / 300 / sqrt(mx**2 + my**2 + (0.0015 + 0.00003 * tgo**2)**2)
    description: Gain on the halfway miss.
    range: [2.3, 45.0]
situations:
  plan:
    description: Apply the first torque of the replanned path.
    when: otherwise
    action: ['clip(75 * (1 - 1 / tgo) * e1 / tgo**2 - ((1 - 0.75 / tgo) / tgo - 0.005) * shoulder_speed + g * (target_y *
          mx - target_x * my) + pullnow * tgo * (tgo - 4) / 300 * (target_y * miss_x - target_x * miss_y) / sqrt(miss_x**2
          + miss_y**2 + 0.0002), -1, 1)', 'clip(75 * (1 - 1 / tgo) * e2 / tgo**2 - ((1 - 0.75 / tgo) / tgo - 0.005) * elbow_speed
          + g * 0.11 * (sin(a2) * mx - cos(a2) * my) + pullnow * tgo * (tgo - 4) / 300 * ((target_y - 0.1 * sin_shoulder)
          * miss_x - (target_x - 0.1 * cos_shoulder) * miss_y) / sqrt(miss_x**2 + miss_y**2 + 0.0002), -1, 1)']
fused_inputs: [c2, e1, e2, t0, tgo, a1, a2, mx, my, g]
