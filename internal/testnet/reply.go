package testnet

import (
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/openziti/edge-api/rest_model"
)

// A listing's page sizes.
const (
	defaultPage = 10
	largestPage = 500
)

// reply is an answer that is built under the network's lock and written after it.
type reply struct {
	status int
	header http.Header
	// body is sent as JSON, unless it is a string.
	body any
}

type envelope struct {
	Data  any                  `json:"data,omitempty"`
	Error *rest_model.APIError `json:"error,omitempty"`
	Meta  rest_model.Meta      `json:"meta"`
}

func (r reply) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	for name, values := range r.header {
		w.Header()[name] = values
	}
	w.WriteHeader(r.status)
	// A failed write means that the client has gone.
	if text, raw := r.body.(string); raw {
		_, _ = w.Write([]byte(text))
	} else {
		_ = json.NewEncoder(w).Encode(r.body)
	}
}

func data(value any) reply { return reply{status: http.StatusOK, body: envelope{Data: value}} }

func text(status int, contentType, body string) reply {
	return reply{status: status, header: http.Header{"Content-Type": {contentType}}, body: body}
}

// page answers with the part of a listing that the request asks for.
func page[T, U any](r *http.Request, all []T, render func(T) U) reply {
	offset, _ := strconv.Atoi(r.FormValue("offset"))
	limit, err := strconv.Atoi(r.FormValue("limit"))
	if err != nil || limit <= 0 {
		limit = defaultPage
	}
	offset, limit = max(offset, 0), min(limit, largestPage)
	rest := all[min(offset, len(all)):]
	items := make([]U, min(limit, len(rest)))
	for i := range items {
		items[i] = render(rest[i])
	}
	pagination := &rest_model.Pagination{Limit: new(int64(limit)), Offset: new(int64(offset)), TotalCount: new(int64(len(all)))}
	return reply{status: http.StatusOK, body: envelope{Data: items, Meta: rest_model.Meta{Pagination: pagination}}}
}

// errorCode is a failure as the API names it.
type errorCode string

const (
	codeUnauthorized    errorCode = "UNAUTHORIZED"
	codeInvalidAuth     errorCode = "INVALID_AUTH"
	codeNotFound        errorCode = "NOT_FOUND"
	codeBadBody         errorCode = "COULD_NOT_PARSE_BODY"
	codeInvalidField    errorCode = "COULD_NOT_VALIDATE"
	codeInvalidFilter   errorCode = "INVALID_FILTER"
	codeNoRouters       errorCode = "NO_EDGE_ROUTERS_AVAILABLE"
	codeInvalidToken    errorCode = "INVALID_ENROLLMENT_TOKEN"
	codeTokenExpired    errorCode = "ENROLLMENT_EXPIRED"
	codeBadCSR          errorCode = "COULD_NOT_PROCESS_CSR"
	codeNoValidCA       errorCode = "ENROLLMENT_NO_VALID_CAS"
	codeCertNotValid    errorCode = "CERT_FAILED_VALIDATION"
	codeCertInUse       errorCode = "CERT_IN_USE"
	codeNotExtendable   errorCode = "CAN_NOT_UPDATE_AUTHENTICATOR"
	codeWrongClientCert errorCode = "INVALID_CLIENT_CERT"
	codeAlreadyEnrolled errorCode = "ENROLLMENT_IDENTITY_ALREADY_ENROLLED"
	codeMayNotEnroll    errorCode = "INVALID_ENROLLMENT_NOT_ALLOWED"
	codeInvalidPosture  errorCode = "INVALID_POSTURE"
	codeUnhandled       errorCode = "UNHANDLED"
)

// describe gives the status and the message that a controller sends with a code. Clients may match on either.
func (code errorCode) describe() (int, string) {
	switch code {
	case codeUnauthorized:
		return http.StatusUnauthorized, "The request could not be completed. The session is not authorized or the credentials are invalid"
	case codeInvalidAuth:
		return http.StatusUnauthorized, "The authentication request failed"
	case codeNotFound:
		return http.StatusNotFound, "The resource requested was not found or is no longer available"
	case codeBadBody:
		return http.StatusBadRequest, "The body of the request could not be parsed"
	case codeInvalidField:
		return http.StatusBadRequest, "The supplied request contains an invalid document"
	case codeInvalidFilter:
		return http.StatusBadRequest, "The filter query supplied is invalid"
	case codeNoRouters:
		return http.StatusBadRequest, "No edge routers are assigned and online to handle the requested connection"
	case codeInvalidToken:
		return http.StatusBadRequest, "The supplied token is not valid"
	case codeTokenExpired:
		return http.StatusBadRequest, "The window for this enrollment has expired"
	case codeBadCSR:
		return http.StatusBadRequest, "The supplied csr could not be processed"
	case codeNoValidCA:
		return http.StatusBadRequest, "No CAs are valid for this request"
	case codeCertNotValid:
		return http.StatusBadRequest, "certificate failed to validate against CA"
	case codeCertInUse:
		return http.StatusConflict, "The certificate supplied is already associated with another identity"
	case codeNotExtendable:
		return http.StatusConflict, "The authenticator cannot be updated in this fashion"
	case codeWrongClientCert:
		return http.StatusBadRequest, "The provided client certificate is invalid"
	case codeAlreadyEnrolled, codeMayNotEnroll:
		return http.StatusConflict, "The token cannot enroll an identity"
	case codeInvalidPosture:
		return http.StatusConflict, "The posture checks are not satisfied"
	default:
		return http.StatusInternalServerError, "An unhandled error occurred"
	}
}

func (code errorCode) reply() reply {
	status, message := code.describe()
	return reply{status: status, body: envelope{
		Error: &rest_model.APIError{Code: string(code), Message: message, RequestID: newID()},
		Meta:  rest_model.Meta{APIEnrollmentVersion: "0.0.1", APIVersion: "0.0.1"},
	}}
}
