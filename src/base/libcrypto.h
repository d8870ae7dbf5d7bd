// OpenSSL's libcrypto, loaded on first use. A function that is not listed here does not link.
#pragma once

#include "base/library.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#define LIBCRYPTO "libcrypto.so." G_STRINGIFY(OPENSSL_SHLIB_VERSION)

#define EVP_CIPHER_CTX_ctrl LIBRARY_FUNCTION(LIBCRYPTO, EVP_CIPHER_CTX_ctrl)
#define EVP_CIPHER_CTX_free LIBRARY_FUNCTION(LIBCRYPTO, EVP_CIPHER_CTX_free)
#define EVP_CIPHER_CTX_new LIBRARY_FUNCTION(LIBCRYPTO, EVP_CIPHER_CTX_new)
#define EVP_CIPHER_fetch LIBRARY_FUNCTION(LIBCRYPTO, EVP_CIPHER_fetch)
#define EVP_CIPHER_free LIBRARY_FUNCTION(LIBCRYPTO, EVP_CIPHER_free)
#define EVP_CipherFinal_ex LIBRARY_FUNCTION(LIBCRYPTO, EVP_CipherFinal_ex)
#define EVP_CipherInit_ex2 LIBRARY_FUNCTION(LIBCRYPTO, EVP_CipherInit_ex2)
#define EVP_CipherUpdate LIBRARY_FUNCTION(LIBCRYPTO, EVP_CipherUpdate)
#define EVP_DigestFinal LIBRARY_FUNCTION(LIBCRYPTO, EVP_DigestFinal)
#define EVP_DigestInit LIBRARY_FUNCTION(LIBCRYPTO, EVP_DigestInit)
#define EVP_DigestUpdate LIBRARY_FUNCTION(LIBCRYPTO, EVP_DigestUpdate)
#define EVP_KDF_CTX_free LIBRARY_FUNCTION(LIBCRYPTO, EVP_KDF_CTX_free)
#define EVP_KDF_CTX_new LIBRARY_FUNCTION(LIBCRYPTO, EVP_KDF_CTX_new)
#define EVP_KDF_derive LIBRARY_FUNCTION(LIBCRYPTO, EVP_KDF_derive)
#define EVP_KDF_fetch LIBRARY_FUNCTION(LIBCRYPTO, EVP_KDF_fetch)
#define EVP_KDF_free LIBRARY_FUNCTION(LIBCRYPTO, EVP_KDF_free)
#define EVP_MD_CTX_free LIBRARY_FUNCTION(LIBCRYPTO, EVP_MD_CTX_free)
#define EVP_MD_CTX_new LIBRARY_FUNCTION(LIBCRYPTO, EVP_MD_CTX_new)
#define EVP_sha256 LIBRARY_FUNCTION(LIBCRYPTO, EVP_sha256)
#define HMAC LIBRARY_FUNCTION(LIBCRYPTO, HMAC)
#define OPENSSL_cleanse LIBRARY_FUNCTION(LIBCRYPTO, OPENSSL_cleanse)
#define OPENSSL_thread_stop LIBRARY_FUNCTION(LIBCRYPTO, OPENSSL_thread_stop)
#define OSSL_PARAM_construct_end LIBRARY_FUNCTION(LIBCRYPTO, OSSL_PARAM_construct_end)
#define OSSL_PARAM_construct_octet_string LIBRARY_FUNCTION(LIBCRYPTO, OSSL_PARAM_construct_octet_string)
#define OSSL_PARAM_construct_utf8_string LIBRARY_FUNCTION(LIBCRYPTO, OSSL_PARAM_construct_utf8_string)
#define RAND_priv_bytes LIBRARY_FUNCTION(LIBCRYPTO, RAND_priv_bytes)
#define SHA256 LIBRARY_FUNCTION(LIBCRYPTO, SHA256)
