constants:
  target:
    value: 8.2
    range: [6.5, 10.0]
    description: Night charge level at a typical night price.
  sun:
    value: 0.95
    range: [0.6, 1.3]
    description: Trust in the solar forecast.
  noon_price:
    value: 0.195
    range: [0.17, 0.225]
    description: Price worth buying at around noon.
  top_price:
    value: 0.225
    range: [0.19, 0.26]
    description: Price up to which a full battery pays before the evening.
  use_price:
    value: 0.255
    range: [0.22, 0.3]
    description: Daytime discharge price when energy is short.
  peak:
    value: 0.45
    range: [0.39, 0.52]
    description: Expected evening peak price, with spike risk.
variables:
  hour: {value: 'state[0]', description: 'Of the day, from 0 to 23.'}
  stored: {value: 'state[1]', description: 'The energy in the battery, in kWh.'}
  price: {value: 'state[2]', description: Of a kWh in this hour.}
  solar: {value: 'state[3]', description: "The panels' power in this hour, in kW."}
  load: {value: 'state[4]', description: "The house's use in this hour, in kW."}
  net:
    value: load - solar
    description: Load less solar.
    range: [-4.08, 6.9]
  surplus:
    value: max(sun * solar / max(sin(pi * (hour - 6) / 12), 0.25) * 3.6 * (cos(pi * (hour - 5.5) / 12) + 0.924) - 0.6 * 
      (16 - hour), 0) if 7 <= hour <= 15 else 0
    description: Forecast solar surplus still to come today.
    range: [0.0, 22.0]
  night_goal:
    value: min(target + 60 * (0.125 - price), target + 1.5) - (0 if hour >= 4 else clip((price - 0.1 - 0.005 * hour) * 
      250, 0, 10 if hour < 3 else 3.3))
    description: Level to buy up to at night.
    range: [-82.7, 9.7]
  day_goal:
    value: min(10 - surplus - 0.2 * max(15 - hour, 0), 10 - surplus - 42 * (price - top_price), 10 - surplus - 130 * 
      (price - noon_price - 0.012 * max(hour - 12, 0)) if hour < 16 else 10)
    description: Level to buy up to by day.
    range: [-135.9, 10.0]
  limit:
    value: 0.18 if hour <= 4 or hour >= 22 else (0.205 if hour <= 6 else use_price - 0.12 * clip((stored + surplus - 
      9.5) / 5, 0, 1) + 0.012 * max(hour - 13, 0))
    description: Price above which discharging pays outside the evening.
    range: [0.135, 0.351]
  p:
    value: 0.3 * price if price > 0.7 else price
    description: 'Worth of the last kWh discharged: the export price in a spike.'
    range: [0.087, 0.658]
  early:
    value: (hour < 17) * 1.4 * clip(0.5 + 7 * (0.7 * peak - p), 0, 1) + (hour < 18) * 2.1 * clip(0.5 + 7 * (0.89 * peak 
      - p), 0, 1) + (hour < 19) * 2.5 * clip(0.5 + 6 * (peak - p), 0, 1)
    description: Energy reserved for hours 17 to 19.
    range: [0.0, 6.0]
  keep:
    value: early + (hour < 20) * 2.3 * clip(0.5 + 6 * (0.94 * peak - p), 0, 1) + (hour < 21) * 1.8 * clip(0.5 + 7 * 
      (0.76 * peak - p), 0, 1) + (hour < 22) * 1.1 * clip(0.5 + 9 * (0.56 * peak - p), 0, 1)
    description: Total energy reserved for dearer hours.
    range: [0.0, 11.2]
  spare:
    value: 0.94 * (stored - keep) if hour >= 16 else (0.94 * (stored - (2 if hour < 9 else 0)) if p > limit else 0)
    description: Deliverable energy beyond the reserve.
    range: [-5.3, 9.4]
situations:
  spike:
    description: Cover the load in a spike and export what is spare.
    when: price > 0.7
    action: ['-clip(max(net, spare) / 4, -1, 1)']
  night:
    description: Buy at the cheapest night hours.
    when: hour <= 5 and price < 0.185 and night_goal > stored
    action: ['clip((night_goal - stored) / 3.76, 0, 1)']
  top_up:
    description: Buy what the sun will not supply.
    when: 10 <= hour <= 16 and day_goal > stored and price < 0.31
    action: ['clip(max((day_goal - stored) / 3.76, -net / 4), 0, 1)']
  evening:
    description: Cover the load from energy not reserved.
    when: 16 <= hour <= 21 and net > 0 and price > 0.18
    action: ['-clip(min(net, spare) / 4, 0, 1)']
  follow:
    description: Store surplus, or cover the load when the price pays.
    when: net < 0 or price > limit
    action: ['clip(-net / 4, -1, 1)']
  idle:
    description: Hold the charge.
    when: otherwise
    action: ['0']
fused_inputs: [net, surplus, night_goal, day_goal, limit, p, early, keep, spare]
