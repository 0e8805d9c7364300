from diploid_mesh.cli import main

main()
