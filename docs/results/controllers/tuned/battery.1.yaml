constants:
  pnight:
    value: 0.125
    range: [0.105, 0.145]
    description: Night buying threshold at midnight.
  ptop:
    value: 0.22
    range: [0.17, 0.26]
    description: Day price for refilling to full.
  rate:
    value: 2.0
    range: [1.3, 2.6]
    description: Evening reserve per hour.
  pfree:
    value: 0.42
    range: [0.33, 0.52]
    description: Evening price above which nothing is reserved.
  pday:
    value: 0.24
    range: [0.19, 0.3]
    description: Price for covering load by day.
  spike:
    value: 0.68
    range: [0.55, 0.95]
    description: Lowest price for exporting.
variables:
  hour: {value: 'state[0]', description: 'Of the day, from 0 to 23.'}
  stored: {value: 'state[1]', description: 'The energy in the battery, in kWh.'}
  price: {value: 'state[2]', description: Of a kWh in this hour.}
  solar: {value: 'state[3]', description: "The panels' power in this hour, in kW."}
  load: {value: 'state[4]', description: "The house's use in this hour, in kW."}
  follow:
    value: clip((solar-load)/4, -1, 1)
    description: Action that cancels the net load.
    range: [-1.0, 0.97]
  sun:
    value: max(0, 16-hour)*max(0, 0.75*solar-0.55)
    description: Forecast of the remaining solar surplus.
    range: [0.0, 14.01]
  reserve:
    value: rate*max(0, 21.4-hour)*clip((pfree-price)/0.15, 0, 1)
    description: Energy kept for later evening hours.
    range: [0.0, 42.8]
  goal:
    value: min(10, 10-55*(price-ptop)-0.7*(16-hour))-sun
    description: Refill level.
    range: [-56.2, 10.0]
situations:
  spike:
    description: Export in spikes, keeping the evening need unless the spike is very high.
    when: price > spike
    action: ['-1 if hour < 14 or price > 1.15 else min(follow, -clip((stored-rate*max(0, 21.5-hour))*0.235, 0, 1))']
  night fill:
    description: Charge under a threshold that rises with time and emptiness.
    when: hour <= 5 and price < pnight+0.002*hour*hour+0.003*hour*(6-stored)/3+0.015*(hour == 5)
    action: ['1']
  refill:
    description: Refill what the sun will not.
    when: hour >= 11 and hour <= 16 and stored < goal
    action: ['clip(max(follow, (goal-stored)/3.76), 0, 1)']
  evening:
    description: Cover load above the reserve.
    when: hour >= 16 and price > 0.16
    action: ['max(follow, -clip((stored-reserve)*0.235, 0, 1))']
  day:
    description: Cover dear load and store surplus.
    when: otherwise
    action: ['follow if price > pday-0.04*(hour <= 7) else max(follow, 0)']
fused_inputs: [follow, sun, reserve, goal]
