#include "net/access.h"

#include "base/io.h"
#include "base/limits.h"
#include "base/whole.h"
#include "net/url.h"

#include <fcntl.h>
#include <string.h>

static const char *variable(const char *name, const char *otherwise) {
    const char *value = g_getenv(name);
    return value && *value ? value : otherwise;
}

// A line break would let the value add headers of its own.
static bool check_word(const char *value, const char *what, GError **error) {
    for (const char *next = value; next && *next; next++)
        if (!g_ascii_isgraph(*next))
            return fail(error, EINVAL, "%s must be one word of printable ASCII characters", what);
    return true;
}

static char *read_token(const char *path, GError **error) {
    g_autoptr(GString) text = g_string_set_size(g_string_new(""), LIMIT_TOKEN + 1);
    g_auto(Fd) fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : io_read_at(fd, text->str, text->len, 0, PACE_WAIT);
    if (size < 0)
        return fail_null(error, EINVAL, "cannot read the token file %s: %s", path, g_strerror(errno));
    whole_to_utf8(g_string_truncate(text, (size_t)size));
    const char *token = g_strstrip(text->str);
    if (!*token || size > (ssize_t)LIMIT_TOKEN)
        return fail_null(error, EINVAL, "the token file %s is %s", path,
                         *token ? "longer than the limit of 16 KiB" : "empty");
    return g_strdup(token);
}

// A second source may be anyone's, such as a mod's.
static bool may_have_token(const char *url, const char *first_origin) {
    g_autofree char *origin = url_origin(url);
    g_auto(GStrv) servers = g_strsplit_set(variable("BUNDLEFS_TOKEN_SERVERS", first_origin), ", ", 0);
    for (char **server = servers; *server; server++) {
        g_autofree char *allowed = url_detect(*server) ? url_origin(*server) : NULL;
        if (!g_strcmp0(allowed, origin)) return true;
    }
    return false;
}

static bool find_token(Access *access, const char *token_file, GError **error) {
    g_autofree char *token =
        token_file ? read_token(token_file, error) : g_strdup(variable("BUNDLEFS_TOKEN", NULL));
    if ((token_file && !token) || !check_word(token, token_file ? token_file : "BUNDLEFS_TOKEN", error))
        return false;
    if (token) access->header = g_strconcat("Authorization: Bearer ", token, NULL);
    return true;
}

static GKeyFile *read_aws_file(const char *path) {
    GKeyFile *file = g_key_file_new();
    g_autoptr(GString) text = whole_file(AT_FDCWD, path, UINT64_MAX, NULL);
    if (!text) return file;
    whole_to_utf8(text);
    // A comment may also start with a semicolon, at which GLib would stop reading.
    for (char *line = text->str; *line; line += strcspn(line, "\n")) {
        line += strspn(line, " \t\r\n");
        if (*line == ';') *line = '#';
    }
    g_key_file_load_from_data(file, text->str, text->len, G_KEY_FILE_NONE, NULL);
    return file;
}

// A setting of the chosen profile, from ~/.aws/credentials or else ~/.aws/config.
static char *profile_setting(const char *key) {
    const char *profile = variable("AWS_PROFILE", "default");
    for (int config = 0; config <= 1; config++) {
        g_autofree char *usual =
            g_build_filename(g_get_home_dir(), ".aws", config ? "config" : "credentials", NULL);
        g_autofree char *group =
            g_strconcat(config && strcmp(profile, "default") != 0 ? "profile " : "", profile, NULL);
        g_autoptr(GKeyFile) file =
            read_aws_file(variable(config ? "AWS_CONFIG_FILE" : "AWS_SHARED_CREDENTIALS_FILE", usual));
        char *value = g_key_file_get_value(file, group, key, NULL);
        if (value) return g_strstrip(value);
    }
    return NULL;
}

static char *aws_setting(const char *value, const char *key) {
    return value ? g_strdup(value) : profile_setting(key);
}

static char *s3_address(const char *url, const char *region, GError **error) {
    const char *start = url + strlen("s3://"), *path = start + strcspn(start, "/");
    g_autofree char *bucket = g_strndup(start, (size_t)(path - start));
    g_autofree char *key = g_uri_escape_string(path, "/", false);
    g_autofree char *endpoint =
        aws_setting(variable("AWS_ENDPOINT_URL_S3", variable("AWS_ENDPOINT_URL", NULL)), "endpoint_url");
    if (endpoint && (!url_detect(endpoint) || url_is_s3(endpoint)))
        return fail_null(error, EINVAL, "AWS_ENDPOINT_URL must start with https:// or http://");
    if (endpoint) return g_strconcat(endpoint, g_str_has_suffix(endpoint, "/") ? "" : "/", bucket, key, NULL);
    // Amazon's certificates do not cover a bucket with a dot in its name.
    return strchr(bucket, '.') ? g_strdup_printf("https://s3.%s.amazonaws.com/%s%s", region, bucket, key)
                               : g_strdup_printf("https://%s.s3.%s.amazonaws.com%s", bucket, region, key);
}

static bool find_s3(Access *access, const char *url, GError **error) {
    g_autofree char *region =
        aws_setting(variable("AWS_REGION", variable("AWS_DEFAULT_REGION", NULL)), "region");
    if (!region) region = g_strdup("us-east-1");
    if (region[strspn(region, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_")])
        return fail(error, EINVAL, "AWS_REGION: '%s' is not the name of a region", region);
    const char *key = variable("AWS_ACCESS_KEY_ID", NULL);
    // The three belong together, so they come from one place.
    access->s3_key = aws_setting(key, "aws_access_key_id");
    access->s3_secret =
        key ? g_strdup(variable("AWS_SECRET_ACCESS_KEY", NULL)) : profile_setting("aws_secret_access_key");
    g_autofree char *session =
        key ? g_strdup(variable("AWS_SESSION_TOKEN", NULL)) : profile_setting("aws_session_token");
    if (!access->s3_key != !access->s3_secret)
        return fail(error, EINVAL, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set together");
    if (access->s3_key) access->s3_scope = g_strdup_printf("aws:amz:%s:s3", region);
    if (session) access->header = g_strconcat("x-amz-security-token: ", session, NULL);
    return check_word(access->s3_key, "AWS_ACCESS_KEY_ID", error) &&
           check_word(session, "AWS_SESSION_TOKEN", error) && (access->url = s3_address(url, region, error));
}

bool access_find(Access *access, const char *url, const char *first_origin, const char *token_file,
                 const char *ca_file, GError **error) {
    access->ca_file = g_strdup(ca_file ? ca_file : url_is_s3(url) ? variable("AWS_CA_BUNDLE", NULL) : NULL);
    if (!access->ca_file)
        access->ca_file = g_strdup(variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", NULL)));
    if (url_is_s3(url)) return find_s3(access, url, error);
    access->url = g_strdup(url);
    return !may_have_token(url, first_origin) || find_token(access, token_file, error);
}

void access_clear(Access *access) {
    g_free(access->url);
    g_free(access->header);
    g_free(access->ca_file);
    g_free(access->s3_key);
    g_free(access->s3_secret);
    g_free(access->s3_scope);
}
