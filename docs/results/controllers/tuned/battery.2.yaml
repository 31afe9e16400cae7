constants:
  night_level:
    value: 7.58
    range: [6.0, 10.0]
    description: Night target at a price of 0.13.
  night_wait:
    value: 1.494
    range: [0.5, 2.4]
    description: Target reduction per cheap hour still to come.
  day_price:
    value: 0.225
    range: [0.2, 0.28]
    description: Price for a full top-up at hour 16.
  morning_price:
    value: 0.2063
    range: [0.16, 0.28]
    description: Morning discharge threshold.
  eve_price:
    value: 0.5164
    range: [0.38, 0.58]
    description: Evening price at which no reserve is kept.
variables:
  hour: {value: 'state[0]', description: 'Of the day, from 0 to 23.'}
  stored: {value: 'state[1]', description: 'The energy in the battery, in kWh.'}
  price: {value: 'state[2]', description: Of a kWh in this hour.}
  solar: {value: 'state[3]', description: "The panels' power in this hour, in kW."}
  load: {value: 'state[4]', description: "The house's use in this hour, in kW."}
  net:
    value: load - solar
    description: Load less solar.
    range: [-4.12, 4.76]
  sun_left:
    value: 0.94 * max(0, 0.87 * solar / max(0.33, sin(pi * (hour - 6) / 12)) - 0.6) * clip(15.2 - hour, 0, 6.5)
    description: Forecast solar surplus still to come.
    range: [0.0, 19.8]
  demand:
    value: clip(2.4 * (20.8 - hour), 0, 10)
    description: Expected later evening demand.
    range: [0.0, 10.0]
  target:
    value: clip(max(night_level + 120 * (0.13 - price) - night_wait * max(0, 4 - hour), 4.3 if hour >= 4 and price < 0.2
      else 0), 0, 10) if hour <= 5 else (min(10, demand) - sun_left - max(0, price - day_price + 0.009 * max(0, 16 - 
      hour)) * (45 if hour >= 16 else 120) if hour >= 11 and hour <= 17 else 0)
    description: Level to charge to from the grid.
    range: [-104.0, 10.0]
  reserve:
    value: (0 if price > morning_price else (10 if hour <= 5 else max(0, 9 - sun_left))) if hour <= 10 else (max(0, 10 -
      sun_left) * (price < 0.28) if hour <= 14 else (demand * clip((eve_price - 0.05 * (hour >= 19) - 0.07 * (hour >= 
      20) - price) / 0.19, 0, 1) if price > 0.13 else 10))
    description: Level below which not to cover the load.
    range: [0.0, 10.0]
  export_floor:
    value: (0 if price > 0.82 else max(2, 10 - sun_left)) if hour <= 14 else (demand + 1.2 * (hour <= 21) * (price < 
      0.8)) * clip((1.65 - price) / 0.7, 0, 1)
    description: Level below which not to export.
    range: [0.0, 11.2]
situations:
  export:
    description: Sell spare energy in a spike.
    when: price > 0.5 and 0.94 * (stored - export_floor) > max(0, net)
    action: ['-clip(0.94 * (stored - export_floor) / 4, 0, 1)']
  buy:
    description: Charge to the target.
    when: target > stored
    action: ['clip(max(-net / 4, (target - stored) / 3.76), 0, 1)']
  store solar:
    description: Store the solar surplus.
    when: net < 0
    action: ['min(1, -net / 4)']
  cover load:
    description: Cover the load with energy above the reserve.
    when: otherwise
    action: ['-clip(min(net, 0.94 * (stored - reserve)) / 4, 0, 1)']
fused_inputs: [net, sun_left, demand, target, reserve, export_floor]
