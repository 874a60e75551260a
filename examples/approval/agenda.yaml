# A refund that waits for a person. It uses only built-in operations, and holds nothing while it waits.
#
#   shoal submit examples/approval/agenda.yaml
#   shoal approvals
#   shoal approve @latest --output '{"by": "Ada"}'     # or: shoal reject @latest
#   shoal logs @latest
customerId: acme
title: Refund
operations:
  - name: refund
    type: residentSample
    payload:
      resultPayload: {order: A-1041, euros: 480}

  # A small refund skips this, and `pay` takes its default.
  - name: review
    type: approval
    params:
      when: {gt: ["@<refund.out::/euros>", 100]}
      timeoutSeconds: 259200
      maximumAttempts: 1
    payload: "@<refund.out>"

  - name: pay
    type: logMessages
    payload:
      logMessages: ["Paid @<refund.out::/euros> euros, approved by @<review.out::/by?nobody>"]

  - name: apologise
    type: logMessages
    params: {runOn: failure}
    payload:
      logMessages: ["No refund for @<refund.out::/order>: @<review.error>"]
