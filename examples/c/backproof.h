/* Read backproof's requests and write its responses, in C99 with only the standard library.
 *
 *     bp_case *c = bp_open(request_path, response_path);
 *     const bp_tensor *x = bp_need(c, "%d/relu/input/x", step);
 *     float *values = bp_floats(c, x, x->size);
 *     ...
 *     bp_put(c, x->rank, x->shape, values, "%d/relu/output/y", step);
 *     bp_write(c);
 *     bp_close(c);
 *
 * The case owns every pointer that these functions return, until bp_close. None of them returns
 * an error: it prints the cause, frees the case and calls BP_EXIT, which you may define to
 * longjmp. Numbers are read with strtod, so LC_NUMERIC must be "C", as it is at start-up.
 * Names that end in an underscore are internal.
 */
#ifndef BACKPROOF_H
#define BACKPROOF_H

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef BP_EXIT
#define BP_EXIT(status) exit(status)
#endif

#ifdef __GNUC__
#define BP_PRINTF_(at) __attribute__((format(printf, at, at + 1)))
#define BP_NORETURN_ __attribute__((noreturn))
#else
#define BP_PRINTF_(at)
#define BP_NORETURN_
#endif

enum { BP_MAX_RANK = 8, BP_MAX_NAME = 512, BP_MAX_DEPTH = 32, BP_UNSUPPORTED = 77 };

typedef enum { BP_NULL, BP_BOOLEAN, BP_NUMBER, BP_STRING, BP_ARRAY, BP_OBJECT } bp_type;
typedef enum { BP_F16, BP_BF16, BP_F32, BP_F64, BP_I64 } bp_dtype;

/* Walk an array or object with `for (item = parent->first; item; item = item->next)`. */
typedef struct bp_json {
    bp_type type;
    const char *key, *string;
    double number; /* 0 or 1 for a boolean */
    size_t count;
    struct bp_json *first, *next;
} bp_json;

typedef struct bp_tensor {
    const char *name;
    bp_dtype dtype;
    size_t rank, shape[BP_MAX_RANK], size;
    const unsigned char *bytes; /* little-endian, and perhaps unaligned */
    struct bp_tensor *next;
} bp_tensor;

typedef union bp_block_ {
    union bp_block_ *next;
    long double alignment;
} bp_block_;

typedef struct {
    const char *request_path, *response_path, *id, *dtype;
    const bp_json *spec;
    const bp_json *expected; /* NULL unless exported --with-expected */
    bp_tensor *given, *results;
    bp_block_ *blocks_;
    FILE *file_;
} bp_case;

/* Memory and errors */

static inline void bp_close(bp_case *c) {
    while (c->blocks_) {
        bp_block_ *block = c->blocks_;
        c->blocks_ = block->next;
        free(block);
    }
    if (c->file_) fclose(c->file_);
    free(c);
}

static inline BP_NORETURN_ BP_PRINTF_(2) void bp_fail(bp_case *c, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", c->request_path);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    bp_close(c);
    BP_EXIT(2);
}

/* a * b, for sizes that come from the request. */
static inline size_t bp_product(bp_case *c, size_t a, size_t b) {
    if (b && a > SIZE_MAX / 2 / b) bp_fail(c, "a size is too large");
    return a * b;
}

/* Like calloc. */
static inline void *bp_alloc(bp_case *c, size_t count, size_t size) {
    bp_block_ *block = (bp_block_ *)calloc(1, sizeof *block + bp_product(c, count, size));
    if (!block) bp_fail(c, "out of memory");
    block->next = c->blocks_;
    c->blocks_ = block;
    return block + 1;
}

/* Declares `name`, and fills it from the calling function's `format, ...`. */
#define BP_FORMAT_NAME_(c, name, format)                          \
    char name[BP_MAX_NAME];                                       \
    va_list arguments;                                            \
    va_start(arguments, format);                                  \
    int length = vsnprintf(name, sizeof name, format, arguments); \
    va_end(arguments);                                            \
    if (length < 0 || length >= BP_MAX_NAME) bp_fail(c, "a tensor's name is too long")

/* JSON. The text ends in a zero byte, which no rule accepts, so no rule reads past it. */

static inline int bp_accept_(char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, strlen(token))) return 0;
    *at += strlen(token);
    return 1;
}

static inline void bp_expect_(bp_case *c, char **at, const char *token) {
    if (!bp_accept_(at, token)) bp_fail(c, "invalid JSON: expected '%s' at '%.20s'", token, *at);
}

static inline unsigned long bp_hex_(bp_case *c, char **at) {
    char digits[5] = {0};
    if (strspn(*at, "0123456789abcdefABCDEF") < 4) bp_fail(c, "invalid JSON: a bad \\u escape");
    memcpy(digits, *at, 4);
    *at += 4;
    return strtoul(digits, NULL, 16);
}

/* Turns the digits of a \u escape into UTF-8, and returns the end of that. */
static inline char *bp_unicode_(bp_case *c, char **at, char *out) {
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    unsigned long code = bp_hex_(c, at);
    if (code >> 10 == 0xD800 >> 10 && !strncmp(*at, "\\u", 2)) {
        *at += 2;
        code = 0x10000 + ((code & 0x3FF) << 10) + (bp_hex_(c, at) & 0x3FF);
    }
    int tail = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF);
    *out++ = (char)(leads[tail] | code >> 6 * tail);
    while (tail--) *out++ = (char)(0x80 | (code >> 6 * tail & 0x3F));
    return out;
}

/* Decodes in place, from after the opening quote: no escape is shorter than its meaning. */
static inline const char *bp_parse_string_(bp_case *c, char **at) {
    static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    char *start = *at, *out = start, letter;
    while ((letter = *(*at)++) != '"') {
        int escaped = letter == '\\';
        if (escaped) letter = *(*at)++;
        if (!letter) bp_fail(c, "invalid JSON: a string does not end");
        if (!escaped) *out++ = letter;
        else if (letter == 'u') out = bp_unicode_(c, at, out);
        else if (strchr(escapes, letter)) *out++ = meanings[strchr(escapes, letter) - escapes];
        else bp_fail(c, "invalid JSON: the escape \\%c", letter);
    }
    *out = 0;
    return start;
}

static inline bp_json *bp_parse_value_(bp_case *c, char **at, int depth) {
    bp_json *value = (bp_json *)bp_alloc(c, 1, sizeof *value), **last = &value->first;
    int object = bp_accept_(at, "{");
    value->key = "";
    if (depth > BP_MAX_DEPTH) bp_fail(c, "invalid JSON: it is nested too deeply");
    if (object || bp_accept_(at, "[")) {
        value->type = object ? BP_OBJECT : BP_ARRAY;
        while (!bp_accept_(at, object ? "}" : "]")) {
            const char *key = "";
            if (value->count++) bp_expect_(c, at, ",");
            if (object) {
                bp_expect_(c, at, "\"");
                key = bp_parse_string_(c, at);
                bp_expect_(c, at, ":");
            }
            *last = bp_parse_value_(c, at, depth + 1);
            (*last)->key = key;
            last = &(*last)->next;
        }
    } else if (bp_accept_(at, "\"")) {
        value->type = BP_STRING;
        value->string = bp_parse_string_(c, at);
    } else if (bp_accept_(at, "true")) {
        value->type = BP_BOOLEAN;
        value->number = 1;
    } else if (bp_accept_(at, "false")) {
        value->type = BP_BOOLEAN;
    } else if (!bp_accept_(at, "null")) {
        char *start = *at;
        value->type = BP_NUMBER;
        value->number = strtod(start, at);
        if (*at == start) bp_fail(c, "invalid JSON: expected a value at '%.20s'", start);
    }
    return value;
}

static inline bp_json *bp_parse_(bp_case *c, const void *text, size_t length) {
    char *at = (char *)memcpy(bp_alloc(c, length + 1, 1), text, length), *end = at + length;
    bp_json *value = bp_parse_value_(c, &at, 0);
    if (at + strspn(at, " \t\r\n") != end) bp_fail(c, "invalid JSON: text follows its end");
    return value;
}

/* NULL if the member is absent or null. */
static inline const bp_json *bp_optional(const bp_json *object, const char *key) {
    for (const bp_json *item = object->first; item; item = item->next)
        if (!strcmp(item->key, key)) return item->type == BP_NULL ? NULL : item;
    return NULL;
}

static inline const bp_json *bp_get(bp_case *c, const bp_json *object, const char *key,
                                    bp_type type) {
    static const char *const types[] = {"null", "boolean", "number", "string", "array", "object"};
    const bp_json *item = bp_optional(object, key);
    if (!item || item->type != type) bp_fail(c, "the JSON lacks the %s '%s'", types[type], key);
    return item;
}

static inline size_t bp_whole_(bp_case *c, const bp_json *item, const char *what) {
    double n = item->number;
    if (item->type != BP_NUMBER || !(n >= 0 && n < (double)(SIZE_MAX / 2)) || n != floor(n))
        bp_fail(c, "'%s' has an invalid size", what);
    return (size_t)n;
}

static inline size_t bp_size(bp_case *c, const bp_json *object, const char *key) {
    return bp_whole_(c, bp_get(c, object, key, BP_NUMBER), key);
}

static inline double bp_number(bp_case *c, const bp_json *object, const char *key) {
    return bp_get(c, object, key, BP_NUMBER)->number;
}

static inline int bp_flag(bp_case *c, const bp_json *object, const char *key) {
    return bp_get(c, object, key, BP_BOOLEAN)->number != 0;
}

static inline const char *bp_string(bp_case *c, const bp_json *object, const char *key) {
    return bp_get(c, object, key, BP_STRING)->string;
}

static inline int bp_is(bp_case *c, const bp_json *object, const char *key, const char *value) {
    return !strcmp(bp_string(c, object, key), value);
}

/* Requests */

static inline size_t bp_width_(bp_dtype dtype) {
    return dtype < BP_F32 ? 2 : dtype == BP_F32 ? 4 : 8;
}

static inline uint64_t bp_load_(const unsigned char *bytes, size_t width) {
    uint64_t bits = 0;
    while (width--) bits = bits << 8 | bytes[width];
    return bits;
}

static inline bp_tensor *bp_parse_tensor_(bp_case *c, const bp_json *entry,
                                          const unsigned char *data, size_t available) {
    static const char *const dtypes[] = {"F16", "BF16", "F32", "F64", "I64"};
    bp_tensor *t = (bp_tensor *)bp_alloc(c, 1, sizeof *t);
    int dtype = 0;
    t->name = entry->key;
    while (!bp_is(c, entry, "dtype", dtypes[dtype]))
        if (++dtype > BP_I64) bp_fail(c, "'%s' has an unknown dtype", t->name);
    t->dtype = (bp_dtype)dtype;

    const bp_json *shape = bp_get(c, entry, "shape", BP_ARRAY);
    if (shape->count > BP_MAX_RANK) bp_fail(c, "'%s' has too many axes", t->name);
    t->size = 1;
    for (const bp_json *axis = shape->first; axis; axis = axis->next) {
        t->shape[t->rank] = bp_whole_(c, axis, t->name);
        t->size = bp_product(c, t->size, t->shape[t->rank++]);
    }

    const bp_json *offsets = bp_get(c, entry, "data_offsets", BP_ARRAY);
    if (offsets->count != 2) bp_fail(c, "'%s' needs two data_offsets", t->name);
    size_t begin = bp_whole_(c, offsets->first, t->name);
    size_t end = bp_whole_(c, offsets->first->next, t->name);
    if (end > available) bp_fail(c, "the file is cut short before the end of '%s'", t->name);
    if (begin > end || end - begin != bp_product(c, t->size, bp_width_(t->dtype)))
        bp_fail(c, "the data_offsets of '%s' do not fit its shape", t->name);
    t->bytes = data + begin;
    return t;
}

static inline const unsigned char *bp_read_(bp_case *c, size_t *size) {
    FILE *file = c->file_ = fopen(c->request_path, "rb");
    long end = -1;
    if (file && (fgetc(file) != EOF || !ferror(file)) && !fseek(file, 0, SEEK_END))
        end = ftell(file);
    if (end < 0 || fseek(file, 0, SEEK_SET)) bp_fail(c, "cannot read it: %s", strerror(errno));
    unsigned char *bytes = (unsigned char *)bp_alloc(c, (size_t)end, 1);
    *size = fread(bytes, 1, (size_t)end, file);
    fclose(file);
    c->file_ = NULL;
    return bytes;
}

static inline bp_case *bp_open(const char *request_path, const char *response_path) {
    bp_case *c = (bp_case *)calloc(1, sizeof *c);
    if (!c) {
        fputs("out of memory\n", stderr);
        BP_EXIT(2);
    }
    c->request_path = request_path;
    c->response_path = response_path;

    size_t size;
    const unsigned char *bytes = bp_read_(c, &size);
    if (size < 8 || bp_load_(bytes, 8) > size - 8)
        bp_fail(c, "the file is cut short, or is not safetensors");
    size_t length = (size_t)bp_load_(bytes, 8);
    const bp_json *header = bp_parse_(c, bytes + 8, length);

    const char *text = bp_string(c, bp_get(c, header, "__metadata__", BP_OBJECT), "backproof");
    const bp_json *request = bp_parse_(c, text, strlen(text));
    if (bp_number(c, request, "format") != 1) bp_fail(c, "this header reads only format 1");
    c->id = bp_string(c, request, "request");
    c->dtype = bp_string(c, request, "dtype");
    c->spec = bp_get(c, request, "spec", BP_OBJECT);
    c->expected = bp_optional(request, "expected");

    bp_tensor **last = &c->given;
    for (const bp_json *entry = header->first; entry; entry = entry->next) {
        if (!strcmp(entry->key, "__metadata__")) continue;
        *last = bp_parse_tensor_(c, entry, bytes + 8 + length, size - 8 - length);
        last = &(*last)->next;
    }
    return c;
}

static inline const bp_tensor *bp_search_(const bp_tensor *list, const char *name) {
    while (list && strcmp(list->name, name)) list = list->next;
    return list;
}

/* A tensor of the request, or NULL. */
static inline BP_PRINTF_(2) const bp_tensor *bp_find(bp_case *c, const char *format, ...) {
    BP_FORMAT_NAME_(c, name, format);
    return bp_search_(c->given, name);
}

static inline BP_PRINTF_(2) const bp_tensor *bp_need(bp_case *c, const char *format, ...) {
    BP_FORMAT_NAME_(c, name, format);
    const bp_tensor *t = bp_search_(c->given, name);
    if (!t) bp_fail(c, "there is no tensor '%s'", name);
    return t;
}

static inline double bp_half_(uint64_t bits) {
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    double magnitude = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

/* One element, in row-major order, of a tensor of any dtype. */
static inline double bp_at(bp_case *c, const bp_tensor *t, size_t index) {
    if (index >= t->size) bp_fail(c, "'%s' has no element %zu", t->name, index);
    uint64_t bits = bp_load_(t->bytes + index * bp_width_(t->dtype), bp_width_(t->dtype));
    union { uint64_t bits; int64_t integer; double real; } wide = {bits};
    union { uint32_t bits; float real; } narrow = {(uint32_t)bits};
    if (t->dtype == BP_I64) return (double)wide.integer;
    if (t->dtype == BP_F64) return wide.real;
    if (t->dtype == BP_F16) return bp_half_(bits);
    if (t->dtype == BP_BF16) narrow.bits <<= 16;
    return narrow.real;
}

/* A copy of a tensor, which must have `size` elements. NULL gives zeros. */
static inline float *bp_floats(bp_case *c, const bp_tensor *t, size_t size) {
    if (t && t->size != size) bp_fail(c, "'%s' has %zu elements, not %zu", t->name, t->size, size);
    float *values = (float *)bp_alloc(c, size, sizeof *values);
    for (size_t i = 0; t && i < size; i++) values[i] = (float)bp_at(c, t, i);
    return values;
}

/* Responses */

static inline void bp_store_(unsigned char *bytes, size_t width, uint64_t bits) {
    for (size_t i = 0; i < width; i++) bytes[i] = (unsigned char)(bits >> 8 * i);
}

/* Copies a result into the response. */
static inline BP_PRINTF_(5) void bp_put(bp_case *c, size_t rank, const size_t *shape,
                                        const float *values, const char *format, ...) {
    BP_FORMAT_NAME_(c, name, format);
    if (rank > BP_MAX_RANK) bp_fail(c, "the result '%s' has too many axes", name);
    if (bp_search_(c->results, name)) bp_fail(c, "the result '%s' was put twice", name);
    bp_tensor *t = (bp_tensor *)bp_alloc(c, 1, sizeof *t);
    t->name = strcpy((char *)bp_alloc(c, strlen(name) + 1, 1), name);
    t->dtype = BP_F32;
    for (t->size = 1; t->rank < rank; t->rank++)
        t->size = bp_product(c, t->size, t->shape[t->rank] = shape[t->rank]);
    unsigned char *bytes = (unsigned char *)bp_alloc(c, t->size, 4);
    for (size_t i = 0; i < t->size; i++) {
        union { float real; uint32_t bits; } element = {values[i]};
        bp_store_(bytes + 4 * i, 4, element.bits);
    }
    t->bytes = bytes;
    t->next = c->results;
    c->results = t;
}

/* Prints a JSON string. The metadata is JSON inside a JSON string, so it is escaped twice. */
static inline void bp_quote_(FILE *file, const char *text, int twice) {
    const char *quote = twice ? "\\\"" : "\"", *backslash = twice ? "\\\\" : "\\";
    fputs(quote, file);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || *at == '"' || *at == '\\') fprintf(file, "%su%04x", backslash, *at);
        else fputc(*at, file);
    }
    fputs(quote, file);
}

static inline void bp_respond_(bp_case *c, const char *unsupported) {
    unsigned char length[8] = {0};
    size_t offset = 0;
    FILE *file = fopen(c->response_path, "wb");
    if (!file) bp_fail(c, "cannot write %s: %s", c->response_path, strerror(errno));

    fwrite(length, 1, 8, file);
    fputs("{\"__metadata__\":{\"backproof\":\"{\\\"request\\\":", file);
    bp_quote_(file, c->id, 1);
    if (unsupported) {
        fputs(",\\\"unsupported\\\":", file);
        bp_quote_(file, unsupported, 1);
    }
    fputs("}\"}", file);
    for (const bp_tensor *t = c->results; t; t = t->next) {
        fputc(',', file);
        bp_quote_(file, t->name, 0);
        fputs(":{\"dtype\":\"F32\",\"shape\":[", file);
        for (size_t i = 0; i < t->rank; i++) fprintf(file, "%s%zu", i ? "," : "", t->shape[i]);
        fprintf(file, "],\"data_offsets\":[%zu,%zu]}", offset, offset + 4 * t->size);
        offset += 4 * t->size;
    }
    fputc('}', file);
    long end = ftell(file);
    for (const bp_tensor *t = c->results; t; t = t->next) fwrite(t->bytes, 4, t->size, file);

    bp_store_(length, 8, (uint64_t)(end - 8));
    int failed = end < 0 || fseek(file, 0, SEEK_SET) || !fwrite(length, 8, 1, file) || ferror(file);
    if (fclose(file) || failed)
        bp_fail(c, "cannot write %s: %s", c->response_path, strerror(errno));
}

static inline void bp_write(bp_case *c) { bp_respond_(c, NULL); }

/* Declines the case. The reason is printed for `cmd:` and written for `results:`. */
static inline BP_NORETURN_ void bp_unsupported(bp_case *c, const char *reason) {
    c->results = NULL;
    bp_respond_(c, reason);
    fprintf(stderr, "%s\n", reason);
    bp_close(c);
    BP_EXIT(BP_UNSUPPORTED);
}

/* Comparing without Python */

static inline int bp_agree_(bp_case *c, const bp_tensor *actual, double tolerance) {
    const bp_tensor *expected = bp_need(c, "expected/%s", actual->name);
    /* Older requests have only the one tolerance for the whole tensor. */
    const bp_tensor *each = bp_find(c, "tolerance/%s", actual->name);
    if (actual->rank != expected->rank ||
        memcmp(actual->shape, expected->shape, sizeof actual->shape)) {
        fprintf(stderr, "%s has the wrong shape\n", actual->name);
        return 0;
    }
    for (size_t i = 0; i < actual->size; i++) {
        double got = bp_at(c, actual, i), wanted = bp_at(c, expected, i);
        if (each) tolerance = bp_at(c, each, i);
        if (fabs(got - wanted) <= tolerance) continue;
        fprintf(stderr, "%s[%zu] is %.9g, not %.9g +- %.3g\n", actual->name, i, got, wanted,
                tolerance);
        return 0;
    }
    return 1;
}

/* Prints each result that is wrong, or required and missing, and returns their number. */
static inline size_t bp_compare(bp_case *c) {
    size_t failures = 0;
    if (!c->expected || !c->expected->first)
        bp_fail(c, "it has no expected values. Export it --with-expected.");
    for (const bp_json *entry = c->expected->first; entry; entry = entry->next) {
        const bp_tensor *actual = bp_search_(c->results, entry->key);
        if (actual) {
            failures += !bp_agree_(c, actual, bp_number(c, entry, "tolerance"));
        } else if (bp_flag(c, entry, "required")) {
            fprintf(stderr, "%s is missing\n", entry->key);
            failures++;
        }
    }
    return failures;
}

#endif
