package finding

// These are found when a staged pipeline is set up.

// LongPipeline is a run whose requests will take a while to arrive.
type LongPipeline struct {
	Requests int
	Seconds  float64
}

func (LongPipeline) Class() Class { return Class{"long-pipeline", Note} }

// HostForGPUs is a pipeline that asks for GPUs which this machine cannot give it.
type HostForGPUs struct{ Reason error }

func (HostForGPUs) Class() Class { return Class{"host-for-gpus", Note} }
