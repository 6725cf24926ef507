proofbox_reward:
  resources_servers:
    proofbox_reward:
      entrypoint: app.py
      domain: coding
      description: Patches that proofbox grades
      socket: ${oc.env:PROOFBOX_SOCKET}
