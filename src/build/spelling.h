// Rules are often written where case does not matter, and file names on macOS are decomposed.
#pragma once

// Spells a relative path under `root` as the disk does. A name that does not exist becomes the one name in
// its folder that differs only in case or Unicode normalisation; failing that, the rest stays as it is.
char *spelling_on_disk(const char *root, const char *path);
