constants:
  base:
    value: 18.03
    range: [16.0, 18.8]
    description: Ordinary daily demand when the moving average is 19.
  trust:
    value: 0.717
    range: [0.55, 0.9]
    description: Elasticity of the forecast to the moving average.
  promo:
    value: 0.728
    range: [0.65, 1.2]
    description: Extra demand on a promotion day.
  spread:
    value: 0.0618
    range: [0.05, 0.08]
    description: Scale of forecast error.
  bonus:
    value: 1.586
    range: [0.6, 2.3]
    description: Half the value of being able to skip the next delivery.
  carry:
    value: -0.106
    range: [-0.7, 0.4]
    description: Other value of each case ordered.
variables:
  old: {value: 'state[0]', description: Units that are thrown away tonight if unsold.}
  middle: {value: 'state[1]', description: Units that keep until tomorrow night.}
  fresh: {value: 'state[2]', description: Units that arrived this morning.}
  arriving: {value: 'state[3]', description: Units that arrive tomorrow morning.}
  weekday: {value: 'state[4]', description: '0 is Monday, and 6 is Sunday.'}
  recent_demand: {value: 'state[5]', description: 'A moving average of daily demand, over about a week.'}
  promotion_tomorrow: {value: 'state[6]', description: '1 if there is one tomorrow, else 0.'}
  promotion_after: {value: 'state[7]', description: '1 if there is one on the day after tomorrow, else 0.'}
  level:
    value: base*(recent_demand/(19.6 if weekday==0 else 20.6 if weekday==6 else 18.2 if (weekday>=2 and weekday<=4) else
      19.1))**trust
    description: Ordinary daily demand.
    range: [11.2, 29.0]
  d0:
    value: 1.07*level*(0.8 if weekday<=1 else 0.86 if weekday==2 else 0.97 if weekday==3 else 1.38 if weekday==4 else 
      1.5 if weekday==5 else 0.69)
    description: Demand today.
    range: [8.5, 44.8]
  d1:
    value: level*(1+promo*promotion_tomorrow)*(0.86 if weekday==1 else 0.97 if weekday==2 else 1.38 if weekday==3 else 
      1.5 if weekday==4 else 0.69 if weekday==5 else 0.8)
    description: Demand tomorrow.
    range: [8.1, 65.9]
  d2:
    value: level*(1+promo*promotion_after)*(0.86 if weekday==0 else 0.97 if weekday==1 else 1.38 if weekday==2 else 1.5 
      if weekday==3 else 0.69 if weekday==4 else 0.8)
    description: Demand on the delivery day.
    range: [8.0, 64.6]
  raw:
    value: arriving+min(fresh, max(0, fresh+middle-max(0,d0-old))-d1)
    description: Projected stock on the delivery morning.
    range: [-35.0, 96.0]
  gap:
    value: d2-(raw+sqrt(raw*raw+20))/2+0.00137
    description: Uncovered demand on the delivery day.
    range: [-87.0, 63.0]
  room:
    value: gap+1.06*level*(2.35 if weekday==0 else 2.88 if weekday==1 else 2.19 if weekday==2 else 1.49 if weekday==3 
      else 1.6 if weekday==4 else 1.66 if weekday==5 else 1.83)
    description: Units that can be sold before the order expires.
    range: [-65.0, 115.0]
  two:
    value: gap+4+level*(0.97 if weekday==0 else 1.38 if weekday==1 else 1.5 if weekday==2 else 0.69 if weekday==3 else 
      0.86 if weekday==6 else 0.8)
    description: Order that also covers the next day safely.
    range: [-73.0, 96.0]
  su:
    value: spread*(15+d2*(1.1+0.25*promotion_after)+clip((raw+6)/28,0,1)*(d1+d0*clip(0.5+(d0-old)/12,0,1)))
    description: Shortage uncertainty.
    range: [1.69, 9.86]
  sw:
    value: 0.75*su+0.068*(room-gap)
    description: Waste uncertainty.
    range: [2.9, 11.64]
situations:
  best_size:
    description: Choose the order with the best expected cost, including the chance to skip the next delivery.
    when: otherwise
    action: [bonus*tanh(-two/9)-1.8*gap/(1-exp(-gap/su))+1.2*room/(1-exp(room/sw)), 
          carry-4+bonus*tanh((6-two)/9)-1.8*(gap-6)/(1-exp((6-gap)/su))-1.2*(6-room)/(1-exp((room-6)/sw)), 
          2*carry-4+bonus*tanh((12-two)/9)-1.8*(gap-12)/(1-exp((12-gap)/su))-1.2*(12-room)/(1-exp((room-12)/sw)), 
          3*carry-4+bonus*tanh((18-two)/9)-1.8*(gap-18)/(1-exp((18-gap)/su))-1.2*(18-room)/(1-exp((room-18)/sw)), 
          4*carry-4+bonus*tanh((24-two)/9)-1.8*(gap-24)/(1-exp((24-gap)/su))-1.2*(24-room)/(1-exp((room-24)/sw)), 
          5*carry-4+bonus*tanh((30-two)/9)-1.8*(gap-30)/(1-exp((30-gap)/su))-1.2*(30-room)/(1-exp((room-30)/sw)), 
          6*carry-4+bonus*tanh((36-two)/9)-1.8*(gap-36)/(1-exp((36-gap)/su))-1.2*(36-room)/(1-exp((room-36)/sw)), 
          7*carry-4+bonus*tanh((42-two)/9)-1.8*(gap-42)/(1-exp((42-gap)/su))-1.2*(42-room)/(1-exp((room-42)/sw)), 
          8*carry-4+bonus*tanh((48-two)/9)-1.8*(gap-48)/(1-exp((48-gap)/su))-1.2*(48-room)/(1-exp((room-48)/sw))]
fused_inputs: [level, d0, d1, d2, raw, gap, room, two, su, sw]
