# Tiled's maps, tilesets, object templates and worlds. Paths are relative to the file.
references:
  - in: "**/*.{tmx,tsx,tx}"
    match: '(?|<(?:tileset|image)\s[^>]*?\bsource|<object\s[^>]*?\btemplate|<property\s[^>]*?\btype="file"\s+value)="([^"]+)"'
    path: './\1'
    unescape: xml
  - in: "**/*.{tmj,tsj,tj,world}"
    match: '(?|"(?:source|image|template|fileName)"|"type"\s*:\s*"file"\s*,\s*"value")\s*:\s*"((?:[^"\\]++|\\.)++)"'
    path: './\1'
    unescape: json
