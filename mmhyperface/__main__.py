from mmhyperface.cli import main

raise SystemExit(main())
