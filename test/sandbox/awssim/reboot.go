package awssim

// rebootInstances changes no instance's state, as in EC2. Only the software on an instance shows a reboot.
func (s *Simulator) rebootInstances(c *call) (any, *apiError) {
	if refusal := c.dryRun(); refusal != nil {
		return nil, refusal
	}
	instances, refusal := s.visibleInstances(c.params.texts("InstanceId"))
	if refusal != nil {
		return nil, refusal
	}
	for _, i := range instances {
		if denial := s.authorize(c, s.using(c.action(), "instance/"+i.ID, i.Tags)); denial != nil {
			return nil, denial
		}
		if i.State != Running {
			return nil, refuse("IncorrectState", "The instance '%s' is not running.", i.ID)
		}
	}
	for _, i := range instances {
		i.Reboots++
		s.changes = append(s.changes, i.Instance)
	}
	s.changed.raise()
	return struct {
		Return bool `xml:"return"`
	}{true}, nil
}
