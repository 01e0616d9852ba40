/* The header names and query keys that mean something to the gateway. */
#pragma once

#include "base/slice.h"

/* Whether `name` is an RFC 9110 token, as header names and methods are. */
bool slot_is_token(struct slice name);

/* Compares header names ignoring case, and taking '_' for '-' as CGI-style servers do.
 * A `pattern` that ends in '*' matches by prefix. */
bool slot_name_matches(struct slice pattern, struct slice name);

/* Headers that ask a later hop to change a request's host, path, method or sender. */
bool slot_is_routing_header(struct slice name);

/* Headers that belong to one connection or frame one message. The codecs write their own. */
bool slot_is_framing_header(struct slice name);

/* Where vendors usually look for a credential. `parameter` is as query_next() gives it. */
bool slot_is_credential_header(struct slice name);
bool slot_is_credential_parameter(struct slice parameter);

/* Whether it shows that a URL is presigned for AWS, and whether it is then part of the signature.
 */
bool slot_marks_presigning(struct slice parameter);
bool slot_is_presigning_parameter(struct slice parameter);

/* Whether it can be the region or the service in a signature's scope. */
bool slot_is_aws_name(struct slice name);
