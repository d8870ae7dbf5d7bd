# glTF models, as text or binary: buffers and images, unless they are embedded or on the web.
references:
  - in: "**/*.{gltf,glb}"
    match: '"uri"\s*:\s*"(?![A-Za-z][\w+.-]*:)((?:[^"\\]++|\\.)++)"'
    path: './\1'
    unescape: [json, url]
