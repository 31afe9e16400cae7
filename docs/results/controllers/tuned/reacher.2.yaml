constants:
  gain:
    value: 14.04
    range: [12.0, 16.0]
    description: Frequency scale.
  zeta:
    value: 0.697
    range: [0.56, 0.82]
    description: Damping ratio.
  couple:
    value: 1.005
    range: [0.4, 1.1]
    description: Strength of the coupling between joints.
  le:
    value: 0.0981
    range: [0.075, 0.125]
    description: Elbow lever arm.
  far:
    value: 0.0594
    range: [0.0, 0.14]
    description: Gain reduction on long shoulder swings.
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
  cb:
    value: clip((target_x**2 + target_y**2 - 0.0221)/0.022, -0.99, 1)
    description: Cosine of the goal elbow angle.
    range: [-0.8, 0.6]
  rel:
    value: atan2(target_y*cos_shoulder - target_x*sin_shoulder, target_x*cos_shoulder + target_y*sin_shoulder)
    description: Target bearing from the first link.
    range: [-3.12, 3.13]
  bend:
    value: (1 if 0.55*rel + 0.7*(atan2(sin_elbow, cos_elbow) + 0.1*elbow_speed) >= 0 else -1)*atan2(sqrt(1 - cb*cb), cb)
    description: Goal elbow angle on the nearer side.
    range: [-2.5, 2.5]
  e1:
    value: rel - atan2(0.11*sin(bend), 0.1 + 0.11*cb)
    description: Shoulder error.
    range: [-4.47, 2.54]
  e2:
    value: bend - atan2(sin_elbow, cos_elbow)
    description: Elbow error.
    range: [-3.73, 2.49]
  cross:
    value: couple*(0.0121 + 0.011*cb)/(sqrt(0.0221 + 0.022*cb) + 0.11)
    description: Coupling term.
    range: [0.0148, 0.0503]
  ls:
    value: 0.94*sqrt(0.0225 + 0.022*cb)
    description: Shoulder lever arm.
    range: [0.065, 0.178]
  w:
    value: gain/((sqrt(miss_x**2 + miss_y**2) + 0.006)*(1 + far*e1*e1))**0.25
    description: Frequency factor.
    range: [16.2, 38.8]
situations:
  reach:
    description: Coupled PD to the goal pose, with gains that rise near the target.
    when: otherwise
    action: ['clip((w*w*(ls*e1 + cross*e2) - 2*zeta*w*(sqrt(ls)*shoulder_speed + cross/(sqrt(ls) + sqrt(le))*elbow_speed)
          + shoulder_speed)/200, -1, 1)', 'clip((w*w*(le*e2 + cross*e1) - 2*zeta*w*(sqrt(le)*elbow_speed + cross/(sqrt(ls)
          + sqrt(le))*shoulder_speed) + elbow_speed)/200, -1, 1)']
fused_inputs: [cb, rel, bend, e1, e2, cross, ls, w]
