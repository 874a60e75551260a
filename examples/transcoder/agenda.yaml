customerId: acme
title: Transcode elsewhere
params:
  callbackUrl: http://127.0.0.1:8790/callback
operations:
  - name: submit
    type: http
    payload:
      url: http://127.0.0.1:8790/jobs
      body: {input: clip.mov, seconds: 2}
  - name: transcode
    type: awaitJob
    payload: {jobId: "@<submit.out::/responseJson/jobId>"}
