#pragma once

#define BUNDLEFS_VERSION "0.1.0"
