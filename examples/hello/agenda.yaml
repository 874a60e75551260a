customerId: acme
title: Hello
operations:
  - name: words
    type: split
    payload: {text: hello from shoal}
  - name: loud
    type: shout
    params: {forEach: "@<words.out>"}
    payload: {word: "@<item>"}
