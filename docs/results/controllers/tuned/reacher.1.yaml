constants:
  pace:
    value: 0.2217
    range: [0.21, 0.27]
    description: Scale of the time-to-go.
  pull:
    value: 7.17
    range: [6.5, 10.5]
    description: Weight of the distance gradient.
  mid:
    value: 0.49
    range: [0.35, 0.62]
    description: Share of the path at which the gradient is taken.
  brake:
    value: 0.02
    range: [0.018, 0.0215]
    description: Velocity gain.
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
    value: clip((target_x**2+target_y**2-0.0221)/0.022,-0.988,1)
    description: Cosine of the goal elbow angle.
    range: [-0.64, 0.68]
  s2:
    value: (1 if sin(atan2(target_y,target_x)-atan2(sin_shoulder,cos_shoulder))+1.4*atan2(sin_elbow,cos_elbow)>=0 else 
      -1)*sqrt(1-c2*c2)
    description: Sine of the goal elbow angle on the cheaper side.
    range: [-1.0, 1.0]
  e1:
    value: (atan2(target_y,target_x)-atan2(0.11*s2,0.1+0.11*c2)-atan2(sin_shoulder,cos_shoulder)+5*pi)%(2*pi)-pi
    description: Wrapped shoulder error.
    range: [-3.13, 3.13]
  e2:
    value: atan2(s2,c2)-atan2(sin_elbow,cos_elbow)
    description: Elbow error.
    range: [-2.87, 2.14]
  t0:
    value: pace*((e1*e1+e2*e2)/(sqrt(miss_x**2+miss_y**2)+0.005*(abs(e1)+abs(e2))+0.00001))**0.25
    description: Optimal time-to-go from rest.
    range: [0.202, 0.699]
  tg:
    value: clip(t0/sqrt(1+0.1*(t0*max(0,e1*shoulder_speed+e2*elbow_speed)/(e1*e1+e2*e2+0.0001))**2),0.11,0.7)
    description: Time-to-go allowing for the closing speed.
    range: [0.11, 0.693]
  a1:
    value: atan2(sin_shoulder,cos_shoulder)+mid*e1+0.09*tg*shoulder_speed
    description: Predicted first link angle.
    range: [-4.77, 4.28]
  a2:
    value: a1+atan2(sin_elbow,cos_elbow)+mid*e2+0.09*tg*elbow_speed
    description: Predicted absolute second link angle.
    range: [-5.72, 5.53]
  mx:
    value: 0.1*cos(a1)+0.11*cos(a2)-target_x
    description: Predicted miss in x.
    range: [-0.287, 0.371]
  my:
    value: 0.1*sin(a1)+0.11*sin(a2)-target_y
    description: Predicted miss in y.
    range: [-0.283, 0.262]
situations:
  track:
    description: Follow the minimum-energy move with a pull that cuts the distance early.
    when: otherwise
    action: ['clip((0.0303*e1-brake*(tg+0.005)*shoulder_speed)/(tg*(tg+0.02))+0.005*shoulder_speed+pull*tg*(tg-0.05)*(target_y*mx-target_x*my)/sqrt(mx*mx+my*my+0.000004),-1,1)',
      'clip((0.0303*e2-brake*(tg+0.005)*elbow_speed)/(tg*(tg+0.02))+0.005*elbow_speed+pull*tg*(tg-0.05)*0.11*(sin(a2)*mx-cos(a2)*my)/sqrt(mx*mx+my*my+0.000004),-1,1)']
fused_inputs: [c2, s2, e1, e2, t0, tg, a1, a2, mx, my]
