// libarchive, loaded on first use. A function that is not listed here does not link.
#pragma once

#include "base/library.h"

#include <archive.h>
#include <archive_entry.h>

#define LIBARCHIVE "libarchive.so.13"

#define archive_entry_filetype LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_filetype)
#define archive_entry_hardlink LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_hardlink)
#define archive_entry_is_encrypted LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_is_encrypted)
#define archive_entry_mtime LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_mtime)
#define archive_entry_mtime_nsec LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_mtime_nsec)
#define archive_entry_pathname LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_pathname)
#define archive_entry_perm LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_perm)
#define archive_entry_rdev LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_rdev)
#define archive_entry_size LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_size)
#define archive_entry_size_is_set LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_size_is_set)
#define archive_entry_sparse_count LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_sparse_count)
#define archive_entry_sparse_next LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_sparse_next)
#define archive_entry_sparse_reset LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_sparse_reset)
#define archive_entry_symlink LIBRARY_FUNCTION(LIBARCHIVE, archive_entry_symlink)
#define archive_error_string LIBRARY_FUNCTION(LIBARCHIVE, archive_error_string)
#define archive_filter_bytes LIBRARY_FUNCTION(LIBARCHIVE, archive_filter_bytes)
#define archive_filter_code LIBRARY_FUNCTION(LIBARCHIVE, archive_filter_code)
#define archive_filter_count LIBRARY_FUNCTION(LIBARCHIVE, archive_filter_count)
#define archive_format LIBRARY_FUNCTION(LIBARCHIVE, archive_format)
#define archive_format_name LIBRARY_FUNCTION(LIBARCHIVE, archive_format_name)
#define archive_read_data_block LIBRARY_FUNCTION(LIBARCHIVE, archive_read_data_block)
#define archive_read_data_skip LIBRARY_FUNCTION(LIBARCHIVE, archive_read_data_skip)
#define archive_read_free LIBRARY_FUNCTION(LIBARCHIVE, archive_read_free)
#define archive_read_new LIBRARY_FUNCTION(LIBARCHIVE, archive_read_new)
#define archive_read_next_header LIBRARY_FUNCTION(LIBARCHIVE, archive_read_next_header)
#define archive_read_open LIBRARY_FUNCTION(LIBARCHIVE, archive_read_open)
#define archive_read_open1 LIBRARY_FUNCTION(LIBARCHIVE, archive_read_open1)
#define archive_read_set_callback_data LIBRARY_FUNCTION(LIBARCHIVE, archive_read_set_callback_data)
#define archive_read_set_read_callback LIBRARY_FUNCTION(LIBARCHIVE, archive_read_set_read_callback)
#define archive_read_set_seek_callback LIBRARY_FUNCTION(LIBARCHIVE, archive_read_set_seek_callback)
#define archive_read_set_skip_callback LIBRARY_FUNCTION(LIBARCHIVE, archive_read_set_skip_callback)
#define archive_read_support_filter_bzip2 LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_filter_bzip2)
#define archive_read_support_filter_compress                                                                 \
    LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_filter_compress)
#define archive_read_support_filter_lz4 LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_filter_lz4)
#define archive_read_support_filter_lzip LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_filter_lzip)
#define archive_read_support_filter_lzma LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_filter_lzma)
#define archive_read_support_filter_xz LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_filter_xz)
#define archive_read_support_format_7zip LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_7zip)
#define archive_read_support_format_ar LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_ar)
#define archive_read_support_format_cab LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_cab)
#define archive_read_support_format_cpio LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_cpio)
#define archive_read_support_format_iso9660 LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_iso9660)
#define archive_read_support_format_lha LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_lha)
#define archive_read_support_format_rar LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_rar)
#define archive_read_support_format_rar5 LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_rar5)
#define archive_read_support_format_raw LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_raw)
#define archive_read_support_format_tar LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_tar)
#define archive_read_support_format_xar LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_xar)
#define archive_read_support_format_zip_seekable                                                             \
    LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_zip_seekable)
#define archive_read_support_format_zip_streamable                                                           \
    LIBRARY_FUNCTION(LIBARCHIVE, archive_read_support_format_zip_streamable)
