#pragma once

#define BUNDLEFS_VERSION "0.2.0"
