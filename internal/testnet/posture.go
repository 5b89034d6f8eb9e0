package testnet

import (
	"fmt"
	"strings"

	"github.com/openziti/channel/v4"
	"github.com/openziti/edge-api/rest_model"
	"github.com/openziti/sdk-golang/pb/edge_client_pb"
	"google.golang.org/protobuf/proto"
)

// The one posture check that is modelled is Service.RequiredOS. As in ziti 2.0, a router checks it for an OIDC login,
// and a controller, from memory, for a legacy one.

// notePosture takes what a client tells a router.
func (l *link) notePosture(msg *channel.Message) {
	var reported edge_client_pb.PostureResponses
	if proto.Unmarshal(msg.Body, &reported) != nil {
		return
	}
	n := l.router.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, response := range reported.GetResponses() {
		if system := response.GetOs(); system != nil {
			l.os = system.GetType()
		}
	}
}

// notePosture takes what a client tells a controller.
func (c *controller) notePosture(r caller) reply {
	var reported []struct{ TypeID, Type string }
	if !decode(r.Request, &reported) {
		return codeBadBody.reply()
	}
	for _, response := range reported {
		if response.TypeID == string(rest_model.PostureCheckTypeOS) {
			r.identity.os = response.Type
		}
	}
	return data(struct{}{})
}

func (s *service) admitsOS(system string) bool {
	return s.RequiredOS == "" || strings.EqualFold(s.RequiredOS, system)
}

// checkPosture is a router's check. It needs mu.
func (l *link) checkPosture(s *service) error {
	if l.apiSession.legacyToken != "" || s.admitsOS(l.os) {
		return nil
	}
	return fmt.Errorf("1 policies failed: policy %s [%s] failed due to 1 error(s): posture check os [%[2]s] failed due to error(s): invalid os", s.Name, s.id)
}

type postureQueries struct {
	Queries []postureQuery `json:"postureQueries"`
}

type postureQuery struct {
	ID      string                      `json:"id"`
	Type    rest_model.PostureCheckType `json:"queryType"`
	Passing bool                        `json:"isPassing"`
}

func (s *service) postureQueries(id *identity) []postureQueries {
	if s.RequiredOS == "" {
		return []postureQueries{}
	}
	return []postureQueries{{[]postureQuery{{s.id, rest_model.PostureCheckTypeOS, s.admitsOS(id.os)}}}}
}
