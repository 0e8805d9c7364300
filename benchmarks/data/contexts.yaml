# Descriptions of agents, written and labelled by a model. Two under one subject are related; any others are not.
# Encoders are calibrated on the first set and measured on the second, which shares no subject with it.
calibration:
  back end:
    - Back-end engineer for our REST APIs, PostgreSQL schemas and login flows
    - I write the server side in Go, with gRPC services, queues and caching
    - Fixes slow endpoints, failing migrations and expired tokens in the Django monolith
  bread:
    - Home baker who cares about sourdough, hydration and a crisp crust
    - Runs a small patisserie; croissants, cakes and laminated dough
    - Helps with loaves that will not rise, flour choices and oven temperatures
  cloud operations:
    - Site reliability engineer on call for the Kubernetes clusters
    - Terraform, AWS accounts, deployment pipelines and alerting
    - Investigates outages, writes postmortems and tunes Prometheus dashboards
  contracts:
    - In-house counsel reviewing supplier agreements and liability caps
    - Paralegal who drafts NDAs and tracks litigation deadlines
    - Explains indemnity clauses, termination rights and governing law
  vegetables:
    - Allotment gardener growing tomatoes, beans and squash
    - Advice on compost, raised beds, slugs and when to sow
    - Plans crop rotation and irrigation for a market garden
  running:
    - Marathon coach who writes weekly mileage and interval sessions
    - Tracks my jogging, heart rate zones and recovery days
    - Endurance training for amateur runners, from 5K to ultras
  investing:
    - Watches my portfolio of index funds and rebalances it each quarter
    - Equity analyst covering earnings, valuations and dividends
    - Retirement savings, bond ladders and asset allocation
  songs:
    - Songwriter working out chords and lyrics on the piano
    - Mixes and masters indie albums in a home studio
    - Arranges melodies and harmony for a four-piece band
  model training:
    - Fine-tunes language models on GPUs and tracks the loss curves
    - ML researcher; transformers, datasets, evaluation and overfitting
    - Trains image classifiers in PyTorch and serves them for inference
  trips:
    - Books flights and hotels and keeps my itinerary straight
    - Travel planner for family holidays in southern Europe
    - Knows visa rules, airport transfers and cheap rail passes
  bees:
    - Beekeeper with twelve hives, worried about varroa mites
    - Honey extraction, swarm control and wintering a colony of bees
    - Inspects hives for queen cells and brood disease
  pottery:
    - Studio potter who throws stoneware and mixes glazes
    - Kiln schedules, bisque firing and glaze faults
    - Teaches wheel throwing and how to wedge clay
  databases in Chinese:
    - 负责数据库性能优化和慢查询分析
    - 维护数据库索引、备份和主从复制
    - 排查查询超时，优化数据库表结构
  cars in German:
    - Kfz-Mechaniker für Bremsen, Kupplung und Motoren
    - Diagnose von Motorschäden und Wechsel der Bremsbeläge in der Werkstatt
    - Die Werkstatt repariert Getriebe, Kupplungen und Auspuffanlagen
evaluation:
  front end:
    - Builds the React storefront and its design system
    - CSS layout, accessibility and cross-browser bugs
    - Web developer making our single-page app load faster with Vite
  security:
    - Penetration tester who reports injection and XSS findings
    - Triages CVEs and answers phishing reports for the company
    - Blue team; intrusion detection, malware samples and breach response
  clinic:
    - Nurse practitioner checking doses and drug interactions
    - Summarises patient histories for a family doctor
    - Triage of symptoms and referral letters at a rural clinic
  books:
    - Bookkeeper who reconciles the ledger every month
    - Prepares VAT returns, payroll and year-end accounts
    - Chases unpaid invoices and files expense receipts
  novels:
    - Helps me outline a crime novel and fix the plot
    - Line editor for fiction manuscripts
    - Gives feedback on chapters, dialogue and character arcs
  hiring:
    - Technical recruiter who screens resumes
    - Schedules interviews and keeps candidates informed
    - Writes job adverts, makes offers and runs onboarding
  photographs:
    - Wedding photographer who shoots in low light
    - Chooses lenses and explains aperture and shutter speed
    - Retouches portraits and colour-grades raw files
  night sky:
    - Amateur astronomer with an eight-inch telescope
    - Tells me which planets and nebulae are up tonight
    - Reduces spectra of distant galaxies for a cosmology group
  freight:
    - Tracks container shipments and customs paperwork
    - Warehouse inventory, reorder points and supplier lead times
    - Negotiates with carriers and plans pallet deliveries
  chess:
    - Chess coach who prepares openings for club players
    - Analyses my blitz games for blunders and missed tactics
    - Rook endgames, pawn structures and the Sicilian opening
  knitting:
    - Knits cabled sweaters from merino yarn
    - Converts knitting patterns for another gauge and needle size
    - Helps with dropped stitches, sock heels and choosing yarn
  sailing:
    - Skipper planning coastal passages around tides and wind
    - Looks after the rigging and sails of a 32-foot yacht
    - Sailing instructor; tacking, reefing and anchoring in strong wind
  cooking in Japanese:
    - 和食のレシピと毎日の献立を考える料理アシスタント
    - 家庭料理の味付けや出汁の取り方を教えます
    - 冷蔵庫の食材から夕食の献立とレシピを提案します
  school in Russian:
    - Учитель математики готовит уроки и проверяет домашние задания
    - Помогает ученикам с домашними заданиями по алгебре и математике
    - Составляет планы уроков и контрольные для учеников средней школы
  football in Spanish:
    - Entrenador de fútbol juvenil que prepara partidos y tácticas
    - Analiza los partidos de la liga y los goles de cada jornada
    - Sigue los fichajes, las tácticas y la clasificación de la liga de fútbol
