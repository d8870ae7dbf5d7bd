// Names that differ only in letter case or Unicode normalisation fold to the same key.
#pragma once

// A name that is not UTF-8 has only its ASCII letters folded.
char *fold_name(const char *name);
