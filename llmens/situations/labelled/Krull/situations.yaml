situations:
  - name: fight
    description: >-
      Any scene but the plain and the web: the wedding on a blue floor below a green castle wall, or the
      Beast's fortress. The prince has to strike at his enemies to protect or free the princess.
  - name: ride
    description: >-
      Horses cross a green plain under an empty sky. The prince has to press the button as they pass over a
      weapon or a spare life.
  - name: web
    description: >-
      A spider's web fills the screen. The prince has to jump the threads, avoid the spider and reach the
      cocoon at the top.
