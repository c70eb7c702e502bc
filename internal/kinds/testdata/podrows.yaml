# The status of a pod with the init containers "setup" and "proxy" (a sidecar) and the containers
# "a" and "b", and the Ready, Status and Restarts cells that it gives. The time is 00:10.
- want: [0/3, Pending, "0"]
  status: {phase: Pending}
- want: [0/3, SchedulingGated, "0"]
  status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: SchedulingGated}]}
- want: [0/3, Evicted, "0"]
  status: {phase: Failed, reason: Evicted}
- want: [0/3, "Init:0/2", "0"]
  status: {phase: Pending, initContainerStatuses: [{name: setup, state: {waiting: {reason: PodInitializing}}}]}
- want: [0/3, "Init:CrashLoopBackOff", 2 (5m ago)]
  status:
    phase: Pending
    initContainerStatuses:
      - {name: setup, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1, finishedAt: "2026-01-01T00:05:00Z"}}}
- want: [0/3, "Init:ExitCode:3", "0"]
  status: {phase: Pending, initContainerStatuses: [{name: setup, state: {terminated: {exitCode: 3}}}]}
- want: [0/3, "Init:1/2", "0"]
  status:
    phase: Pending
    initContainerStatuses: [{name: setup, state: {terminated: {exitCode: 0}}}, {name: proxy, started: false, state: {running: {}}}]
- want: [2/3, Running, "3"]
  status:
    phase: Running
    initContainerStatuses:
      - {name: setup, restartCount: 7, state: {terminated: {exitCode: 0}}}
      - {name: proxy, restartCount: 1, started: true, ready: true, state: {running: {}}}
    containerStatuses: [{name: a, restartCount: 2, ready: true, state: {running: {}}}, {name: b, state: {running: {}}}]
- want: [2/3, "Init:CrashLoopBackOff", "0"]
  status:
    phase: Running
    conditions: [{type: Initialized, status: "True"}]
    initContainerStatuses: [{name: setup, state: {terminated: {exitCode: 0}}}, {name: proxy, state: {waiting: {reason: CrashLoopBackOff}}}]
    containerStatuses: [{name: a, ready: true, state: {running: {}}}, {name: b, ready: true, state: {running: {}}}]
- want: [0/3, ErrImagePull, "0"]
  status:
    phase: Pending
    containerStatuses: [{name: a, state: {waiting: {reason: ErrImagePull}}}, {name: b, state: {waiting: {reason: ContainerCreating}}}]
- want: [0/3, "Signal:9", "0"]
  status: {phase: Running, containerStatuses: [{name: a, state: {terminated: {exitCode: 137, signal: 9}}}]}
- want: [1/3, NotReady, "0"]
  status:
    phase: Running
    containerStatuses: [{name: a, state: {terminated: {exitCode: 0, reason: Completed}}}, {name: b, ready: true, state: {running: {}}}]
- want: [0/3, Error, "0"]
  status:
    phase: Failed
    containerStatuses: [{name: a, state: {terminated: {exitCode: 0, reason: Completed}}}, {name: b, state: {terminated: {exitCode: 1, reason: Error}}}]
- want: [1/3, Terminating, "0"]
  deleted: true
  status: {phase: Running, containerStatuses: [{name: a, ready: true, state: {running: {}}}]}
- want: [0/3, Completed, "0"]
  deleted: true
  status: {phase: Succeeded, containerStatuses: [{name: a, state: {terminated: {exitCode: 0, reason: Completed}}}]}
