package stream

import (
	"crypto/tls"
	"errors"
	"net/http"
	"strings"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Class says what a failed call asks of its caller.
type Class int

const (
	// Transient failures pass by themselves. A write may have been applied.
	Transient Class = iota
	// Throttled calls did nothing, and succeed after a pause.
	Throttled
	// Expired iterators and page tokens need a new one.
	Expired
	// InUse means that the stream, consumer or subscription is busy or exists.
	InUse
	// NotFound means that the stream, the shard or the consumer is gone.
	NotFound
	// Denied calls need an operator: permissions, credentials, KMS keys, certificates.
	Denied
	// Invalid requests fail however often they are sent.
	Invalid
)

// Classify returns the class of an error from the SDK.
func Classify(err error) Class {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		// A pause or a wrong clock causes these, and the next request is signed anew.
		if text := api.ErrorMessage(); strings.HasPrefix(text, "Signature expired") || strings.HasPrefix(text, "Signature not yet current") {
			return Transient
		}
		if class := ClassifyCode(api.ErrorCode()); class != Transient {
			return class
		}
	}
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		switch reply.HTTPStatusCode() {
		case http.StatusUnauthorized, http.StatusForbidden:
			return Denied
		case http.StatusTooManyRequests:
			return Throttled
		}
	}
	switch {
	case is[smithy.InvalidParamsError](err):
		return Invalid
	// The SDK has no type for a failure to find credentials.
	case is[*v4.SigningError](err), is[*tls.CertificateVerificationError](err), strings.Contains(err.Error(), "get identity: "):
		return Denied
	}
	return Transient
}

// ClassifyCode returns the class of an error code, such as a PutRecords entry's.
func ClassifyCode(code string) Class {
	switch strings.TrimSuffix(code, "Exception") {
	case "ProvisionedThroughputExceeded", "Throttling", "LimitExceeded", "KMSThrottling":
		return Throttled
	case "ExpiredIterator", "ExpiredNextToken":
		return Expired
	case "ResourceInUse":
		return InUse
	case "ResourceNotFound":
		return NotFound
	case "AccessDenied", "UnrecognizedClient", "InvalidSignature", "IncompleteSignature", "InvalidClientTokenId",
		"MissingAuthenticationToken", "KMSDisabled", "KMSInvalidState", "KMSAccessDenied", "KMSNotFound", "KMSOptInRequired":
		return Denied
	case "InvalidArgument", "Validation", "Serialization", "UnknownOperation":
		return Invalid
	}
	return Transient
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
