# Godot's text scenes, resources, scripts and shaders. The root is the project's folder, res://.
references:
  - in: "**/*.{tscn,tres}"
    match: '^\[ext_resource\s.*?\bpath="res://((?:[^"\\]++|\\.)++)"'
    unescape: json
  - in: "**/*.{tscn,tres}"
    match: '^\[ext_resource\s.*?\bpath="(?!\w+://)((?:[^"\\]++|\\.)++)"'
    path: './\1'
    unescape: json
  - in: "**/*.gd"
    match: '#.*(*SKIP)(*FAIL)|(?:\b(?:pre)?load\(|^extends)\s*["'']res://([^"''%]+)["''](?!\s*\+)'
  - in: "**/*.gd"
    match: '#.*(*SKIP)(*FAIL)|(?:\bpreload\(|^extends)\s*["''](?!\w+://)([^"'']+)["'']'
    path: './\1'
  - in: "**/*.{gdshader,gdshaderinc}"
    match: '^#include\s+"res://([^"]+)"'
  - in: project.godot
    match: '"\*?res://([^"]+)"'
