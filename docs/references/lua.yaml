# Lua configs and scripts, as in LÖVE: paths start at the root. Each pattern first skips comments.
references:
  # Any whole string that names an asset. A piece of a concatenation is not one.
  - in: "**/*.lua"
    match: >-
      (?x) (?: --\[(=*)\[ (?s:.*?) \]\1\] | --.* | \.\.\s*(?:"[^"\n]*"|'[^'\n]*') ) (*SKIP)(*FAIL)
      | (["']) ([^"'\n%]+ \. (?:png|jpe?g|webp|ogg|wav|mp3|ttf|otf|glsl|json|lua)) \2
      | (?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*') (*SKIP)(*FAIL)
    path: '\3'
  # Modules are optional, since the engine supplies some, and each has two possible files.
  - in: "**/*.lua"
    match: &require '^(?:(?!--).)*?\brequire\s*\(?\s*["'']([\w./-]+)["'']'
    path: '\1.lua'
    unescape: module
    optional: true
  - in: "**/*.lua"
    match: *require
    path: '\1/init.lua'
    unescape: module
    optional: true
