# A video to an HLS stream. The run's input is {"video": a file, "out": a folder}, as the handlers see them.
templates:
  - id: video
    customerId: demo
    title: Video to HLS
    agenda:
      customerId: demo
      operations:
        - name: probe
          type: probe
          payload: {video: "@<pop.payload::/video>"}

        # All renditions run at once, and each is stitched as soon as its own chunks are done.
        - name: rendition
          type: group
          params: {forEach: "@<probe.out::/renditions>", as: size}
          operations:
            - name: chunk
              type: encode
              params: {forEach: "@<probe.out::/chunks>"}
              payload: {source: "@<probe.out::/source>", size: "@<size>", chunk: "@<item>"}
            - name: audio
              type: encodeAudio
              params: {when: "@<probe.out::/hasAudio>"}
              payload: {source: "@<probe.out::/source>", size: "@<size>"}
            - name: stitch
              type: stitch
              # The `?` makes it null for a silent video, whose audio operation was skipped.
              payload: {source: "@<probe.out::/source>", size: "@<size>", chunks: "@<chunk.out>", audio: "@<audio.out::/?>"}

        - name: package
          type: package
          payload: {renditions: "@<rendition.out>", out: "@<pop.payload::/out>"}

        - name: verify
          type: verify
          payload:
            playlists: "@<package.out::/playlists>"
            source: "@<probe.out::/source>"
            hasAudio: "@<probe.out::/hasAudio>"
