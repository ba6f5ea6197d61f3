package api

import (
	"context"
	"io"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// readBodiesPlainly keeps net/http from sending a request's body through its WriteTo method.
//
// The SDK closes that body as soon as the reply begins, and its WriteTo then returns io.EOF as an error. If the process is
// short of CPU, net/http may only then check that nothing is left of the body. It would close the connection for that error,
// and the rest of the reply would be lost. From Read, io.EOF is no error.
func readBodiesPlainly(stack *middleware.Stack) error {
	return stack.Build.Add(middleware.BuildMiddlewareFunc("ReadBodiesPlainly",
		func(ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler) (out middleware.BuildOutput, metadata middleware.Metadata, err error) {
			request := in.Request.(*smithyhttp.Request)
			if body, has := request.GetStream().(io.ReadSeeker); has {
				if in.Request, err = request.SetStream(struct{ io.ReadSeeker }{body}); err != nil {
					return out, metadata, err
				}
			}
			return next.HandleBuild(ctx, in)
		}), middleware.Before)
}
